name: Quickstart
on: push

jobs:
  build:
    runs-on: ubuntu-latest
    steps:
      - uses: actions/checkout@v4
      - name: Build the wheel
        run: pip wheel --quiet --no-deps --no-build-isolation --wheel-dir dist .
      - uses: actions/upload-artifact@v4
        with:
          name: wheel
          path: dist

  list:
    runs-on: ubuntu-latest
    outputs:
      files: ${{ steps.find.outputs.files }}
    steps:
      - uses: actions/checkout@v4
      - name: List the test files
        id: find
        shell: python
        run: |
          import glob, json, os
          files = sorted(glob.glob("tests/test_*.py"))
          with open(os.environ["GITHUB_OUTPUT"], "a") as output:
              print(f"files={json.dumps(files)}", file=output)

  test:
    needs: [build, list]
    runs-on: [self-hosted, gpu]
    strategy:
      matrix:
        file: ${{ fromJSON(needs.list.outputs.files) }}
    steps:
      - uses: actions/checkout@v4
      - uses: actions/download-artifact@v4
        with:
          name: wheel
          path: dist
      - name: Install the wheel
        run: pip install --quiet dist/*.whl
      - name: Test
        run: |
          echo "This job has GPU $CUDA_VISIBLE_DEVICES"
          rigrun test ${{ matrix.file }}

  distributed:
    needs: build
    runs-on: [self-hosted, gpu-2]
    steps:
      - uses: actions/checkout@v4
      - uses: actions/download-artifact@v4
        with:
          name: wheel
          path: dist
      - name: Install the wheel
        run: pip install --quiet dist/*.whl
      - name: Test on two ranks
        run: rigrun test --require-gpus tests/distributed
