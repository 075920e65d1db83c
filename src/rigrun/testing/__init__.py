"""`rigrun test`: discovery, warm workers and test scheduling."""
