# Previews each pull request, comments on it and annotates it. Save as .github/workflows/pdbaudit.yml.
#
# The runner is your own, and serves only this repository. It needs pdbaudit, Puppet, bubblewrap,
# r10k and gh, and a fresh `pdbaudit snapshot --mask-secrets` in /srv/pdbaudit. r10k runs the pull
# request's Puppetfile outside the sandbox, so turn off workflows from forks in the repository's
# settings: a fork can rewrite the `if`. Without code scanning, drop the last step.
name: pdbaudit
on:
  pull_request:
    branches: [production]
permissions:
  actions: read
  contents: read
  pull-requests: write
  security-events: write
jobs:
  preview:
    if: github.event.pull_request.head.repo.full_name == github.repository
    runs-on: self-hosted
    env:
      SNAPSHOT: /srv/pdbaudit/fleet.snapshot
      # The compile cache holds catalogs, so it stays on the runner and out of actions/cache.
      XDG_CACHE_HOME: /srv/pdbaudit/cache
    steps:
      - uses: actions/checkout@v4
        with: {fetch-depth: 0, persist-credentials: false}
      - name: Preview
        run: |
          r10k puppetfile install
          pdbaudit preview --base "origin/$GITHUB_BASE_REF" --as production --from "$SNAPSHOT" \
            --fail-on loss --also markdown=pdbaudit.md --also sarif=pdbaudit.sarif
      - name: Comment
        if: ${{ !cancelled() }}
        env:
          GH_TOKEN: ${{ github.token }}
          NUMBER: ${{ github.event.pull_request.number }}
        run: |
          test -f pdbaudit.md || echo "### pdbaudit could not run. See the job's log." > pdbaudit.md
          gh pr comment "$NUMBER" --repo "$GITHUB_REPOSITORY" --body-file pdbaudit.md
      - name: Annotate
        if: ${{ !cancelled() && hashFiles('pdbaudit.sarif') != '' }}
        uses: github/codeql-action/upload-sarif@v4
        with: {sarif_file: pdbaudit.sarif}
