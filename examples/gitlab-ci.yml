# Previews each merge request, and comments on it. Add this job to .gitlab-ci.yml.
#
# The runner is your own, and serves only this project. It needs pdbaudit, Puppet, bubblewrap, r10k
# and curl, and a fresh `pdbaudit snapshot --mask-secrets` in /srv/pdbaudit, which in a container is
# a volume. COMMENT_TOKEN is a masked variable, with a project access token that may comment.
# r10k runs the merge request's Puppetfile outside the sandbox, so never run this for a fork.
pdbaudit:
  tags: [pdbaudit]
  rules:
    - if: $CI_MERGE_REQUEST_TARGET_BRANCH_NAME == "production" && $CI_MERGE_REQUEST_SOURCE_PROJECT_ID == $CI_MERGE_REQUEST_PROJECT_ID
  variables:
    GIT_DEPTH: "0"
    SNAPSHOT: /srv/pdbaudit/fleet.snapshot
    # The compile cache holds catalogs, so it stays on the runner and out of GitLab's `cache`.
    XDG_CACHE_HOME: /srv/pdbaudit/cache
  script:
    # GitLab checks out the source branch alone, but the fleet runs what others have merged since.
    - git fetch origin "+$CI_MERGE_REQUEST_TARGET_BRANCH_NAME:refs/remotes/target"
    - git -c user.name=CI -c user.email=ci@localhost merge --no-edit remotes/target
    - r10k puppetfile install
    - pdbaudit preview --base remotes/target --as production --from "$SNAPSHOT"
      --fail-on loss --also markdown=pdbaudit.md
  after_script:
    - >
      test -f pdbaudit.md || echo "### pdbaudit could not run. See the job's log." > pdbaudit.md
    - >
      curl --fail --silent --show-error --header "PRIVATE-TOKEN: $COMMENT_TOKEN"
      --data-urlencode body@pdbaudit.md
      "$CI_API_V4_URL/projects/$CI_PROJECT_ID/merge_requests/$CI_MERGE_REQUEST_IID/notes"
