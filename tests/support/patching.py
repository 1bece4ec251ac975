import subprocess

# Without this policy, no fix is proven that leaves a canary with no receiver.
MAY_GO_UNCOLLECTED = '[[allow]]\ncheck = "uncollected-export"\nreason = "staging has no receiver"\n'


def apply_patch(patch, folder, *git_flags):
    """With `patch`, once `git apply` has agreed that it fits too."""
    for command in (
        ["git", "apply", "--check", *git_flags],
        ["patch", "-p1", "--fuzz=0", "--batch", "-N"],
    ):
        done = subprocess.run(command, input=patch, cwd=folder, capture_output=True)
        assert done.returncode == 0, done
        assert b"offset" not in done.stdout
