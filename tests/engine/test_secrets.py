import base64

import pytest

SECRET = "s3cr3t-Value"


def stored(project):
    files = [path for folder in (project.home, project.pool) for path in folder.rglob("*")]
    return b"".join(path.read_bytes() for path in files if path.is_file())


def test_a_secret_is_in_nothing_shown_or_stored(project):
    workflow = """
        on: {workflow_dispatch: {inputs: {copy: {}}}}
        run-name: ${{ inputs.copy }}
        jobs:
          main:
            name: job ${{ inputs.copy }}
            runs-on: gpu
            env: {S: '${{ secrets.token }}'}
            outputs: {leak: 'a${{ env.S }}', fine: ok}
            steps:
              - name: step ${{ secrets.TOKEN }}
                run: |
                  echo "whole $S"
                  printf 'split %s' "${S:0:5}"; sleep 0.2; echo "${S:5}" >&2
                  echo -n "$S" | base64
                  echo "::error title=$S,file=$S::$S"
                  echo "$S" >> "$GITHUB_STEP_SUMMARY"
                  cp -r "$RIGRUN_POOL"/fake/*.json "$RIGRUN_POOL/copy"
                  printf 'last %s' "$S"
              - run: echo ${{ fromJSON(secrets.TOKEN) }}
              - {if: always(), working-directory: '${{ secrets.TOKEN }}', run: 'true'}
    """
    flags = ["--secret", "TOKEN", "--input", f"copy={SECRET}"]
    done = project.run(workflow, *flags, env={"TOKEN": SECRET})
    assert done.log(step=1) == "whole ***\nsplit ***\n***\n##[error]***\nlast ***"
    assert done.job()["outputs"] == {"fine": "ok"}
    assert "'leak' is left out" in done.err
    preview = project.run(workflow, *flags, "--dry-run", env={"TOKEN": SECRET})
    everything = stored(project) + (done.text + preview.text + project.rigrun("logs").text).encode()
    assert SECRET.encode() not in everything
    assert base64.b64encode(SECRET.encode()) not in everything


def test_add_mask_holds_for_the_rest_of_the_job(project):
    done = project.steps("""
        - run: echo "::add-mask::$(echo made | rev)"; echo made | rev
        - run: echo made | rev | tee "$GITHUB_STEP_SUMMARY"
    """).passed()
    assert done.log().split()[-2:] == ["***", "***"]
    assert b"edam" not in stored(project)


def test_a_secret_reaches_only_the_steps_that_ask_for_it(project):
    project.configure('[secrets]\nOTHER = "from the settings"')
    done = project.steps(
        """
        - run: echo "[$TOKEN][$OTHER][${{ secrets.MISSING }}][${{ secrets.GITHUB_TOKEN }}]"
        - run: echo ${#T} ${#O}
          env: {T: '${{ secrets.TOKEN }}', O: '${{ secrets.OTHER }}'}
        """,
        "--secret=TOKEN",
        env={"TOKEN": SECRET},
    )
    assert done.passed().log() == "[][][][]\n12 17\n"


def test_a_secret_is_masked_in_an_error_about_the_file(project):
    done = project.steps(f"- rn: {SECRET}", f"--secret=TOKEN={SECRET}")
    assert done.code == 2
    assert "rn: ***" in done.err


@pytest.mark.parametrize("secret", ["1", "main", "success", "error"])
def test_a_secret_that_is_a_common_word_breaks_nothing(project, secret):
    project.steps("- run: echo ::error::x", f"--secret=S={secret}").passed()
    assert project.rigrun("runs", "--json").json()[0]["jobs"][0]["state"] == "success"
