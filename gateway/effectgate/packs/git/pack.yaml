name: git
version: 1.1.0
description: Every tool of the reference git MCP server.
adapter: mcp
setup: >-
  The target's command starts mcp-server-git, with `--repository` to confine it. Put HOME in its
  `env`, so that commits get their author from your git settings. A commit-msg hook may add tags and
  trailers. If yours rewrites messages in other ways, set
  `tools.git_commit.validation.probes.head_is_the_new_commit` to null.
tested_against: {kind: real_server, what: mcp-server-git 2026.10.19}

defaults:
  timeout: 2m
  on_error: close
  # `repo_path` has many spellings, and the server runs one call at a time in any case.
  resource: repository
  # These errors come before any change. A bare path is a folder that is not a repository. A failed
  # post-commit or post-checkout hook is not among them, nor is "paths are ignored", after which
  # `git add` has staged the other paths.
  rejected_when: >-
    response.is_error && response.text.matches(
      r'(?s)^Error executing tool \w+: (/|Repository path .* is outside the allowed repository '
      + r'|\d+ validation errors? for |Invalid (branch name|base branch|reference)\b'
      + r'|Ref .* did not resolve to an object$|Reference at .* does not exist$|No item found with '
      + r'|HEAD is detached, |Cannot create branch |\[Errno (17|20|21)\] [^\n]*/refs/heads/'
      + r'|No changes staged for commit|[0-7]{6} [0-9a-f]{40} [123]\t'
      + r'|Hook\([^\n]*/(pre-commit|commit-msg).\) failed due to'
      + r'|Cmd[^\n]*\n  cmdline: git checkout .*(would be (overwritten|removed) by checkout'
      + r'|resolve your current index first|is already (checked out|used by worktree) at '
      + r'|reference is not a tree|index\.lock.: File exists))')

# A pre-read that fails does not stop the call, so that the agent gets the server's own error.
x-any-answer: &any_answer response.is_error in [true, false]

x-repository: &repository {repo_path: "${args.repo_path}"}
x-status: &status {tool: git_status, arguments: *repository}
x-head: &head {tool: git_log, arguments: {<<: *repository, max_count: 1}}
x-branches: &branches {tool: git_branch, arguments: {<<: *repository, branch_type: all}}
x-nothing-staged: &nothing_staged
  name: nothing_is_staged
  call: {tool: git_diff_staged, arguments: {<<: *repository, context_lines: 0}}
  expect: response.text == 'Staged changes:\n'

x-rounds: &rounds {attempts: 3, interval: 100ms}

# The server takes one lock for every call. By the time that it answers a lookup or a resend, a
# lost request has finished or will never run.
tools:
  git_status: {kind: read, labels: [untrusted], known_arguments: [repo_path]}
  git_diff_unstaged: {kind: read, labels: [untrusted], known_arguments: [repo_path, context_lines]}
  git_diff_staged: {kind: read, labels: [untrusted], known_arguments: [repo_path, context_lines]}
  git_diff: {kind: read, labels: [untrusted], known_arguments: [repo_path, target, context_lines]}
  git_log: {kind: read, labels: [untrusted], known_arguments: [repo_path, max_count, start_timestamp, end_timestamp]}
  git_show: {kind: read, labels: [untrusted], known_arguments: [repo_path, revision]}
  git_branch: {kind: read, labels: [untrusted], known_arguments: [repo_path, branch_type, contains, not_contains]}

  # `git status` lists the staged paths first, and then the pending ones: those that are unmerged,
  # changed or untracked. It lists a folder that has no tracked file as one entry, `folder/`.
  git_add:
    known_arguments: [repo_path, files]
    repeat_window: 0s
    before:
      - {name: status, call: *status, timeout: 30s, require: *any_answer}
      # The error for a folder that is not there gives its absolute path, which `repo_path` may not.
      - name: root
        call: {tool: git_status, arguments: {repo_path: "${args.repo_path}/.git/HEAD/none"}}
        require: *any_answer
    # A fatal error leaves the index as it was. Git also stages nothing, and calls that a success,
    # for an empty folder or a nested repository's file inside an untracked folder.
    rejected_when: >-
      response.is_error
        ? response.text.matches(
          r'(?s)^Error executing tool \w+: (/|Repository path .* is outside the allowed repository '
          + r'|\d+ validation errors? for |Invalid path: |Path .* is outside the repository '
          + r'|Cmd[^\n]*exit code\(128\)\n  cmdline: git (add |.*is not a valid pathspec))')
        : cel.bind(root, (captures(before.root.text, r'^[\w ]+: (/.*)/\.git/HEAD/none$') + [args.repo_path])[0],
          response.text.startsWith('No changes were staged') && matching_paths(args.files,
            unquoted(captures(before.status.text, r'(?m)^\t(.+/"?)$')), root) != [])
    resend: always
    # A resend alone would not do, since git refuses a deleted file once its deletion is staged.
    reconcile:
      call: *status
      timeout: 30s
      applied_when: >-
        cel.bind(root, (captures(before.root.text, r'^[\w ]+: (/.*)/\.git/HEAD/none$') + [args.repo_path])[0],
        cel.bind(staged, unquoted(captures(
          captures(response.text, r'\nChanges to be committed:\n((?:.+\n?)*)').join(''),
          r'(?m)^\t(?:(?:renamed|copied): +(.+) -> (.+)|.{12}(.+))$')),
        cel.bind(pending, unquoted(captures(
          captures(response.text, r'(?s)\n(?:Unmerged|Changes not|Untracked) [a-z ]+:(\n.*)').join(''),
          r'(?m)^\t(?:[a-z ]+: +)?(.+)$')),
          response.text != before.status.text
          && matching_paths(pending, args.files, root) == []
          && args.files.all(f, matching_paths(staged, [f], root) != []))))
      result: "'Files staged successfully'"
    validation:
      <<: *rounds
      probes:
        - name: only_those_paths_are_staged
          # The status must be in git's usual form, and must be able to show the change. It cannot
          # for pathspec magic, for an absolute path that is not under `repo_path`, or for a
          # wildcard whose only matches may be hidden in an untracked folder. Nor can it for what
          # may be an empty folder in an untracked one, unless something beside it must be staged.
          when: >-
            cel.bind(root, (captures(before.root.text, r'^[\w ]+: (/.*)/\.git/HEAD/none$') + [args.repo_path])[0],
            before.status.text.matches(r'^Repository status:\n(On branch|HEAD det|Not curr|.*rebase in)')
            && !before.status.text.matches(r'\x1b|\(use -u ')
            && size(args.files) <= 2000
            && !args.files.exists(f, f.matches(r'^:|\[[:^]|\\[*?[]'))
            && matching_paths(args.files, ['.'], root) == args.files
            && cel.bind(folders, unquoted(captures(before.status.text, r'(?m)^\t(.+/"?)$')),
              cel.bind(inside, matching_paths(args.files, folders, root),
              cel.bind(files, inside.filter(f, f.matches(r'[^/]\.\w+$|[*?]'
                + r'|(^|/)(\.keep|\.git(keep|ignore|attributes)|[A-Z][a-z]+file|LICENSE|README)$')),
              cel.bind(others, without(inside, files),
                size(others) <= 100 && others.all(f,
                  matching_paths(folders, [f], root) != []
                  || matching_paths(files, [f + '/..'], root) != []
                  || matching_paths(args.files, [f + '/..'], root) == args.files)
                && (folders == [] || inside != [] || !args.files.exists(f, f.matches(r'[*?[]'))
                  || matching_paths(unquoted(captures(
                    captures(before.status.text,
                      r'(?s)\n(?:Unmerged|Changes not|Untracked) [a-z ]+:(\n.*)').join(''),
                    r'(?m)^\t(?:[a-z ]+: +)?(.+)$')), args.files, root) != []))))))
          call: *status
          timeout: 30s
          # Changes inside a submodule stay pending whatever is staged, so they are left out. The
          # only other path that may be staged is a file that has given way to a folder.
          expect: >-
            cel.bind(root, (captures(before.root.text, r'^[\w ]+: (/.*)/\.git/HEAD/none$') + [args.repo_path])[0],
            cel.bind(staged, [before.status.text, response.text].map(status, unquoted(captures(
              captures(status, r'\nChanges to be committed:\n((?:.+\n?)*)').join(''),
              r'(?m)^\t(?:(?:renamed|copied): +(.+) -> (.+)|.{12}(.+))$'))),
            cel.bind(added, without(staged[1], staged[0]),
            cel.bind(pending, unquoted(captures(
              captures(response.text, r'(?s)\n(?:Unmerged|Changes not|Untracked) [a-z ]+:(\n.*)').join(''),
              r'(?m)^\t(?:modified:   .* \((?:modified|untracked) content.*\)'
              + r'|(?:modified:   |deleted:    |new file:   |typechange: '
              + r'|(?:both|added|deleted) [a-z ]+: +)?(.+?)(?: \(new commits.*\))?)$')),
            cel.bind(folders, unquoted(captures(response.text, r'(?m)^\t(.+/"?)$')),
              matching_paths(pending, args.files, root) == []
              && matching_paths(args.files, folders, root) == []
              && without(added, matching_paths(added, args.files, root))
                .all(path, matching_paths(args.files, [path], root) != []))))))

  git_reset:
    known_arguments: [repo_path]
    destructive: true
    repeat_window: 0s
    resend: always
    validation:
      <<: *rounds
      probes: [*nothing_staged]

  git_commit:
    known_arguments: [repo_path, message]
    # With new changes staged, the earlier call's probes fail, so the same message commits again.
    changed_elsewhere: true
    before:
      - {name: head, call: *head, require: *any_answer}
      - {name: status, call: *status, timeout: 30s, require: *any_answer}
      - name: merge
        call: {tool: git_show, arguments: {<<: *repository, revision: "MERGE_HEAD^{tree}"}}
        require: *any_answer
    reconcile:
      # The second entry of the log is the parent. After a merge, it could be either parent.
      call: &newest
        tool: git_log
        arguments: {<<: *repository, max_count: "${before.merge.is_error ? 2 : 1}"}
      # The message is exact, except for what commit-msg hooks usually do. One may add trailers such
      # as `Change-Id:` or tags such as `[ABC-1]`, drop `Co-authored-by:`, or wrap the lines.
      applied_when: &committed >-
        !response.is_error && response.text != before.head.text
        && cel.bind(parent, before.head.is_error || !before.merge.is_error
          ? '' : before.head.text.substring(size('Commit history:')),
        cel.bind(rest, captures(response.text,
          r'^Commit history:\nCommit: \w+\nAuthor: .*\nDate: .*\nMessage: ((?s).*)').join(''),
          rest == args.message + '\n' + parent
          || (rest.endsWith(parent)
            && cel.bind(words,
              [args.message, rest.substring(0, size(rest) - size(parent))].map(message,
                cel.bind(lines, message.trim().split('\n'), cel.bind(kept,
                  without(lines, captures(message.trim(), r'(?im)^(co-authored-by: .*)$') + without(
                    captures(captures(message.trim(), r'((?:\n+[\w-]+: .+)+)$').join(''), r'(.+)'),
                    args.message.trim().split('\n'))),
                  captures(kept.join('\n'), r'(\S+)')))),
              words[0] == without(words[1], without(captures(words[1].join('\n'),
                r'(?m)^(\[\S+\]:?|\(?(?:[A-Z][A-Z0-9]*-|#)\d+\)?:?|:\w+:|[\p{So}\x{FE0F}]+)$'),
                words[0]))))))
      absent_when: >-
        response.is_error == before.head.is_error && response.text.startsWith(before.head.text)
      absent_after: 2s
      result: >-
        'Changes committed successfully with hash ' + captures(response.text, r'Commit: (\w+)')[0]
    validation:
      <<: *rounds
      probes:
        - name: head_is_the_new_commit
          # A release of the server that words its log otherwise cannot be checked.
          when: >-
            before.head.text.matches(r'^(Commit history:\nCommit: \w|Error executing tool )')
          call: *newest
          expect: *committed
        - <<: *nothing_staged
          # The server commits a path from `git add --intent-to-add` as an empty file, which git
          # then shows as a staged deletion.
          when: >-
            before.head.text.matches(r'^(Commit history:\nCommit: \w|Error executing tool )')
            && !before.status.text.matches(r'\nChanges not staged for commit:\n(.+\n)*\tnew file:')

  git_create_branch:
    known_arguments: [repo_path, branch_name, base_branch]
    # The server refuses a second call by itself, since the branch exists.
    repeat_window: 0s
    before:
      - {name: branches, call: *branches, require: *any_answer}
      # Only a base that is not a branch is shown, since the answer holds its whole diff. The empty
      # revision is an error.
      - name: base
        call:
          tool: git_show
          arguments:
            <<: *repository
            revision: >-
              ${args.?base_branch.orValue('') in
                [null, ''] + captures(before.branches.text, r'(?m)^..(?:remotes/)?(\S+)$')
                ? '' : args.base_branch + '^{commit}'}
        timeout: 2m
        require: *any_answer
    reconcile:
      call: *branches
      applied_when: >-
        args.branch_name in without(
          captures(response.text, r'(?m)^..(\S+)$'), captures(before.branches.text, r'(?m)^..(\S+)$'))
      absent_when: response.is_error == before.branches.is_error && response.text == before.branches.text
      absent_after: 2s
      result: >-
        "Created branch '" + args.branch_name + "' from '"
        + (args.?base_branch.orValue('') in [null, '']
          ? captures(before.branches.text, r'(?m)^\* (.*)$').join('') : args.base_branch) + "'"
    validation:
      <<: *rounds
      # Two branches that contain each other are at the same commit.
      probes:
        - name: branch_contains_its_base
          # Git can be set to list branches in colour or in columns, which these probes cannot read.
          when: &base_is_a_branch >-
            before.base.is_error && !before.branches.text.matches(r'(?m)\x1b|^..[^(\s]+ [^-]')
          call:
            tool: git_branch
            arguments:
              <<: *repository
              branch_type: local
              contains: >-
                ${args.?base_branch.orValue('') in [null, ''] ? 'HEAD' : args.base_branch}
          expect: args.branch_name in captures(response.text, r'(?m)^..(\S+)$')
        - name: base_contains_the_branch
          when: *base_is_a_branch
          call:
            tool: git_branch
            arguments: {<<: *repository, branch_type: all, contains: "refs/heads/${args.branch_name}"}
          expect: >-
            !response.is_error && (args.?base_branch.orValue('') in [null, '']
              ? response.text.matches(r'(?m)^\* ')
              : args.base_branch in captures(response.text, r'(?m)^..(?:remotes/)?(\S+)$'))
        - name: branch_is_at_its_base
          when: "!before.base.is_error"
          call:
            tool: git_show
            arguments: {<<: *repository, revision: "refs/heads/${args.branch_name}"}
          timeout: 2m
          expect: "!response.is_error && response.text == before.base.text"

  git_checkout:
    known_arguments: [repo_path, branch_name]
    # A second `HEAD~1` or `@{-1}` would move again.
    repeatable_when: "!args.branch_name.matches('^(HEAD.|@)')"
    changed_elsewhere: true
    before:
      - {name: branches, call: *branches, require: *any_answer}
      # As above, only a revision that is not a local branch is shown.
      - name: commit
        call:
          tool: git_show
          arguments:
            <<: *repository
            revision: >-
              ${args.branch_name in captures(before.branches.text, r'(?m)^..(\S+)$')
                && !args.branch_name.startsWith('remotes/') ? '' : args.branch_name + '^{commit}'}
        timeout: 2m
        require: *any_answer
    reconcile:
      call: *branches
      applied_when: >-
        cel.bind(now, captures(response.text, r'(?m)^\* (.*)$'),
          now != captures(before.branches.text, r'(?m)^\* (.*)$')
          && (!before.commit.is_error || now == [args.branch_name]))
      absent_when: response.is_error == before.branches.is_error && response.text == before.branches.text
      absent_after: 2s
      result: >-
        cel.bind(now, captures(response.text, r'(?m)^\* (.*)$').join(''),
          now.startsWith('(')
            ? 'HEAD is now detached at ' + captures(before.commit.text, r'^commit (.{7})')[0]
            : "Switched to branch '" + now + "'")
    validation:
      <<: *rounds
      probes:
        - name: branch_is_current
          when: >-
            args.branch_name in captures(before.branches.text, r'(?m)^..(\S+)$')
            && before.commit.is_error && !before.branches.text.matches(r'(?m)\x1b|^..[^(\s]+ [^-]')
          call: *branches
          expect: captures(response.text, r'(?m)^\* (.*)$') == [args.branch_name]
        - name: head_is_the_commit
          when: before.commit.text.startsWith('commit ')
          call: *head
          expect: >-
            captures(response.text, r'^Commit history:\nCommit: (\w+)')
              == captures(before.commit.text, r'^commit (\w+)')
        - name: head_is_detached
          when: >-
            before.commit.text.startsWith('commit ')
            && !args.branch_name.matches(r'^(HEAD|@|@\{-\d+\})$')
            && !before.branches.text.matches(r'(?m)\x1b|^..[^(\s]+ [^-]')
          call: *branches
          expect: response.text.startsWith('* (')
    # From a detached HEAD there is no branch to go back to, so the undoing is refused.
    compensate:
      tool: git_checkout
      arguments:
        <<: *repository
        branch_name: ${captures(before.branches.text, r'(?m)^\* (\S+)$')[?0]}
