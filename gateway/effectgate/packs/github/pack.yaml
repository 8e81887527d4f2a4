name: github
version: 1.1.0
description: Issues, comments, branches, files, pull requests and merges on GitHub.
adapter: http
setup: >-
  The target's url is https://api.github.com, or https://HOST/api/v3 for GitHub Enterprise Server.
  Send a token in its Authorization header, as "Bearer ...", and set no Accept header. The token
  needs to write contents, issues and pull requests, and to read commit statuses and checks.
tested_against: {kind: api_description, what: "GitHub's REST description in @octokit/openapi 24.0.0"}

# GitHub has no idempotency keys. So new issues, comments and pull requests carry a stamp, and new
# commits a trailer, which a lookup searches for among whatever is newer than a pre-read. GitHub's
# lists can lag by minutes, so no lookup here proves absence, and a lost request goes to a person
# unless a second one could do no harm.
#
# A comment in a `require` is there for the caller, who is shown the condition that was not met.
#
# The server acts on "fixes a/b#1" in a commit or a pull request with all of the token's rights.
# That would get past a grant on `owner` and `repo`, so the pre-reads refuse it.

defaults:
  on_error: close
  # GitHub answers 403 as well as 429 when it limits the rate.
  retry_when: response.status == 403 && 'retry-after' in response.headers

x-arguments:
  repository: &repository
    owner: &name {type: string, pattern: "^[A-Za-z0-9_.-]+$", maxLength: 100}
    repo: *name
  number: &number {type: integer, minimum: 1, description: The number that follows "#".}
  comment_id: &comment_id {type: integer, minimum: 1}
  title: &title
    type: string
    maxLength: 255
    pattern: '^[^\x00-\x1f\x7f-\x9f]*[^\s\x00-\x1f\x7f-\x9f][^\x00-\x1f\x7f-\x9f]*$'
    description: One line, which is not blank.
  body: &body {type: string, description: Markdown.}
  comment: &comment {type: string, minLength: 1, description: Markdown.}
  state: &state {type: string, enum: [open, closed], description: Give it without title and body.}
  states: &states {type: string, enum: [open, closed, all], description: The default is open.}
  name: &git_name
    type: string
    maxLength: 255
    pattern: '^[^\x00-\x20\x7f~^:?*\[\\-][^\x00-\x20\x7f~^:?*\[\\]*$'
  # The server would take refs/heads/main for main in some requests, and not in others.
  branch: &branch {<<: *git_name, not: {pattern: ^refs/}, description: Its name without refs/heads/.}
  ref: &ref
    <<: *git_name
    description: A branch, tag or commit. The default is the repository's default branch.
  sha: &sha {type: string, pattern: "^[0-9a-f]{40}([0-9a-f]{24})?$"}
  path: &path
    type: string
    pattern: '^[^\x00-\x1f\x7f]+$'
    description: A path from the repository's root, such as docs/index.md.
  content: &content {type: string, description: The whole file.}
  encoding: &encoding
    type: string
    enum: [utf-8, base64]
    description: The form of the content. The default is utf-8. A binary file needs base64.
  message: &message {type: string, pattern: '^[^\x00]+$', description: The commit's message.}
  version: &version
    sha:
      <<: *sha
      description: The file's sha, from get_file. The call is refused if the file has changed.
    unchanged_since:
      <<: *sha
      description: In place of sha, a commit in which the file is as you expect to find it.
  page: &page {type: integer, minimum: 1, description: The default is 1.}
  object: &object {type: object, additionalProperties: false}

x-resources:
  issue: &issue_resource ${args.owner.lowerAscii()}/${args.repo.lowerAscii()}/issues/${args.number}
  comment: &comment_resource >-
    ${args.owner.lowerAscii()}/${args.repo.lowerAscii()}/comments/${args.comment_id}
  # A change to a file holds its whole branch, because two commits to one branch collide.
  branch: &branch_resource >-
    ${args.owner.lowerAscii()}/${args.repo.lowerAscii()}/branches/${args.branch}

x-calls:
  issue: &issue {path: "/repos/${args.owner}/${args.repo}/issues/${args.number}"}
  pull: &pull {path: "/repos/${args.owner}/${args.repo}/pulls/${args.number}"}
  comment: &one_comment
    path: /repos/${args.owner}/${args.repo}/issues/comments/${args.comment_id}
  branch: &one_branch
    path: ["/repos/${args.owner}/${args.repo}/git/ref/heads/", {value: "${args.branch}", style: segments}]
  file: &file
    path: ["/repos/${args.owner}/${args.repo}/contents/", {value: "${args.path}", style: segments}]
  # In this form a folder is an object too, and a file over 1 MB has no content and is no error.
  contents: &contents {headers: {Accept: application/vnd.github.object+json}}
  issues: &issues /repos/${args.owner}/${args.repo}/issues
  comments: &comments /repos/${args.owner}/${args.repo}/issues/${args.number}/comments
  commits: &commits /repos/${args.owner}/${args.repo}/commits

# Each round of probes counts against the token's rate limit.
x-patience: &patience {within: 1m, interval: 2s}

# The description does not say how GitHub stores text. So probes allow for CRLF becoming LF and for
# white space being trimmed from the ends, and for nothing else. An empty body may be null.
x-opening:
  newest: &newest
    name: newest
    call: {path: *issues, query: {<<: &newest_first {state: all, sort: created, direction: desc}, per_page: 1}}
    require: |-
      // The repository must exist.
      response.status == 200
  result: &opened >-
    {'number': response.body.number, 'html_url': response.body.html_url}
  # The list has issues and pull requests, newest first. Only those newer than `newest` are read.
  lookup: &find_opened
    call: {path: *issues, query: {<<: *newest_first, per_page: 100, page: "${page.number}"}}
    statuses: [200]
    pages:
      more_when: >-
        response.headers.?link.orValue('').contains('rel="next"')
        && response.body.all(i, before.newest.body.all(old, i.number > old.number))
      max: 100
    applied_when: response.body.exists(i, stamp_of(i.?body.orValue(null)) == operation.id)
    result: >-
      response.body.filter(i, stamp_of(i.?body.orValue(null)) == operation.id)
        .map(i, {'number': i.number, 'html_url': i.html_url})[0]

# A field that already has its value is not sent. A lookup would count such a request as applied
# while it was still on its way, and it could then undo a later change.
x-editing:
  arguments: &edit_arguments
    <<: *object
    required: [owner, repo, number]
    properties: {<<: *repository, number: *number, title: *title, body: *body, state: *state}
    minProperties: 4
    # One change at a time, so that a refusal cannot follow a part that was saved.
    dependentSchemas: {state: {properties: {title: false, body: false}}}
  close_arguments: &numbered
    <<: *object
    required: [owner, repo, number]
    properties: {<<: *repository, number: *number}
  old_issue: &old_issue
    name: old
    call: *issue
    require: |-
      // The issue must exist, and must not be a pull request.
      response.status == 200 && response.body.?pull_request.orValue(null) == null
  old_pull: &old_pull
    name: old
    call: *pull
    require: |-
      // The pull request must exist. One that is merged cannot be closed or reopened.
      // The text must not close an issue of another repository, as "fixes a/b#1" would.
      response.status == 200 && !(response.body.merged && has(args.state))
      && [args.?title.orValue(''), args.?body.orValue('')].all(text, captures(text,
          r'(?i)(?:\b|_)(?:clos|fix|resolv|reopen)e?[sd]?[\W_]+(?:https?://\S+?/)?'
          + r'([\w.-]+/[\w.-]+)(?:[#!]|/(?:issues|pulls?)/)\d')
        .all(named, named.lowerAscii() == (args.owner + '/' + args.repo).lowerAscii()))
  json: &changes
    title: >-
      ${args.?title.optMap(t, t.trim())
        .optFlatMap(t, t == before.old.body.title ? optional.none() : optional.of(t))}
    body: >-
      ${args.?body.optFlatMap(b, b == (before.old.body.?body.orValue(null) == null ? '' : before.old.body.body)
        ? optional.none() : optional.of(b))}
    state: "${args.?state.optFlatMap(s, s == before.old.body.state ? optional.none() : optional.of(s))}"
  closing: &closing
    state: "${before.old.body.state == 'closed' ? optional.none() : optional.of('closed')}"
  is_edited: &is_edited >-
    response.status == 200
    && (!has(args.title) || response.body.title == args.title.trim())
    && (!has(args.body) || args.body.replace('\r\n', '\n').trim()
      == (response.body.?body.orValue(null) == null ? '' : response.body.body).replace('\r\n', '\n').trim())
    && (!has(args.state) || response.body.state == args.state)
  is_closed: &is_closed response.status == 200 && response.body.state == 'closed'
  result: &edited >-
    {'number': response.body.number, 'html_url': response.body.html_url,
     'title': response.body.title, 'state': response.body.state}
  lookup: &find_edit {statuses: [200], result: *edited}
  tool: &editing
    labels: [untrusted]
    resource: *issue_resource
    changed_elsewhere: true
    result: *edited
  undo: &undo_edit
    owner: ${args.owner}
    repo: ${args.repo}
    number: ${args.number}
    title: ${args.?title.optMap(t, before.old.body.title)}
    body: "${args.?body.optMap(b, before.old.body.?body.orValue(null) == null ? '' : before.old.body.body)}"
    state: ${args.?state.optMap(s, before.old.body.state)}
  undo_close: &undo_close
    owner: ${args.owner}
    repo: ${args.repo}
    number: ${args.number}
    state: ${before.old.body.state}

x-comments:
  old: &old_comment
    name: old
    call: *one_comment
    require: |-
      // The comment must exist.
      response.status == 200
  result: &commented "{'id': response.body.id, 'html_url': response.body.html_url}"

x-committing:
  head: &head
    name: head
    call: {path: *commits, query: {sha: "${args.branch}", per_page: 1}}
    statuses: [200, 404, 409]
    require: |-
      // The branch must exist, unless the repository is empty.
      // The message must not close an issue of another repository, as "fixes a/b#1" would.
      response.status != 404
      && [args.message].all(text, captures(text,
          r'(?i)(?:\b|_)(?:clos|fix|resolv|reopen)e?[sd]?[\W_]+(?:https?://\S+?/)?'
          + r'([\w.-]+/[\w.-]+)(?:[#!]|/(?:issues|pulls?)/)\d')
        .all(named, named.lowerAscii() == (args.owner + '/' + args.repo).lowerAscii()))
  # GitHub itself refuses the change if this is no longer the file's sha.
  old: &old_file
    name: old
    call: {<<: [*file, *contents], query: {ref: "${args.?unchanged_since.orValue(before.head.body[0].sha)}"}}
    require: |-
      // The file must exist and have the given sha. Give one of sha and unchanged_since.
      response.status == 200 && response.body.type == 'file' && response.body.path == args.path
      && has(args.sha) != has(args.unchanged_since)
      && (!has(args.sha) || response.body.sha == args.sha)
  json: &commit
    branch: ${args.branch}
    # The trailer joins any that the message ends with, since Git reads only the last paragraph.
    message: >-
      ${args.message.trim()
        + (args.message.trim().matches(r'\n(\n[A-Za-z-]+: .+)+$') ? '\n' : '\n\n')
        + 'Effectgate-Operation: ' + operation.id}
  content: &encoded >-
    ${base64.encode(args.?encoding.orValue('') == 'base64'
      ? base64.decode(args.content) : bytes(args.content))}
  # The probes read the commit itself, so they hold whatever is committed afterwards.
  probes:
    - &commit_is_ours
      name: commit
      call: {path: "/repos/${args.owner}/${args.repo}/git/commits/${steps.main.result.commit}"}
      expect: >-
        response.status == 200 && ['\n', '\n\n'].exists(gap, response.body.message.replace('\r\n', '\n').trim()
          == (args.message.trim() + gap + 'Effectgate-Operation: ' + operation.id).replace('\r\n', '\n').trim())
    - &commit_is_on_branch
      name: on_branch
      call:
        path:
          - /repos/${args.owner}/${args.repo}/compare/
          - {value: "${args.branch + '...' + steps.main.result.commit}", style: segments}
        query: {per_page: 1}
      expect: response.status == 200 && response.body.ahead_by == 0
    - &file_has_content
      name: content
      call:
        <<: *file
        headers: {Accept: application/vnd.github.raw+json}
        query: {ref: "${steps.main.result.commit}"}
        read_as: sha256
      expect: >-
        response.status == 200 && response.sha256 == sha256(args.?encoding.orValue('') == 'base64'
          ? base64.decode(args.content) : bytes(args.content))
  tool: &committing
    resource: *branch_resource
    # The server refuses a second identical change unless the file has been changed back.
    repeat_window: 0s
    # The file's sha, or the branch's head, was not the one expected.
    rejected_when: response.status == 409
    result: "{'commit': response.body.commit.sha, 'html_url': response.body.commit.html_url}"
    reconcile:
      call: {path: *commits, query: {sha: "${args.branch}", per_page: 100, page: "${page.number}"}}
      statuses: [200]
      pages:
        more_when: >-
          response.headers.?link.orValue('').contains('rel="next"')
          && !(before.head.status == 200 && response.body.exists(c, c.sha == before.head.body[0].sha))
        max: 100
      applied_when: >-
        response.body.exists(c,
          c.commit.message.trim().endsWith('Effectgate-Operation: ' + operation.id))
      result: >-
        response.body.filter(c, c.commit.message.trim().endsWith('Effectgate-Operation: ' + operation.id))
          .map(c, {'commit': c.sha, 'html_url': c.html_url})[0]
  undo: &same_file
    owner: ${args.owner}
    repo: ${args.repo}
    branch: ${args.branch}
    path: ${args.path}
    message: Undo ${steps.main.result.commit}
  # The pre-read has no content for a file over 1 MB. The undoing is then refused.
  old_content: &old_content
    encoding: base64
    content: >-
      ${cel.bind(old, before.old.body, old.?content.orValue('') == '' && old.size > 0
        ? optional.none() : optional.of(old.?content.orValue('').replace('\n', '')))}

tools:
  # Issues

  create_issue:
    description: Open an issue.
    input_schema:
      <<: *object
      required: [owner, repo, title]
      properties: {<<: *repository, title: *title, body: *body}
    before: [*newest]
    call:
      method: POST
      path: *issues
      json:
        title: ${args.title.trim()}
        body: &stamped_body ${stamped(args.?body.orValue(''), operation.id)}
    result: *opened
    reconcile: *find_opened
    validation:
      <<: *patience
      probes:
        - name: issue
          call: {path: "/repos/${args.owner}/${args.repo}/issues/${steps.main.result.number}"}
          expect: >-
            response.status == 200 && response.body.title == args.title.trim()
            && (response.body.?body.orValue(null) == null ? '' : response.body.body).replace('\r\n', '\n').trim()
              == stamped(args.?body.orValue(''), operation.id).replace('\r\n', '\n').trim()
    compensate:
      tool: close_issue
      arguments: &what_was_opened
        owner: ${args.owner}
        repo: ${args.repo}
        number: ${steps.main.result.number}

  update_issue:
    <<: *editing
    description: Replace an issue's title or body, or reopen or close it.
    input_schema: *edit_arguments
    before: [*old_issue]
    call: {<<: *issue, method: PATCH, json: *changes}
    reconcile: {<<: *find_edit, call: *issue, applied_when: *is_edited}
    validation:
      <<: *patience
      probes: [{name: issue, call: *issue, expect: *is_edited}]
    compensate: {tool: update_issue, arguments: *undo_edit}

  close_issue:
    <<: *editing
    description: Close an issue.
    input_schema: *numbered
    before:
      - name: old
        call: *issue
        require: |-
          // The issue must exist, and must not be a pull request.
          response.status == 200 && response.body.?pull_request.orValue(null) == null
    call: {<<: *issue, method: PATCH, json: *closing}
    reconcile: {<<: *find_edit, call: *issue, applied_when: *is_closed}
    validation:
      <<: *patience
      probes: [{name: closed, call: *issue, expect: *is_closed}]
    compensate: {tool: update_issue, arguments: *undo_close}

  # Comments

  add_comment:
    description: Comment on an issue or a pull request.
    input_schema:
      <<: *object
      required: [owner, repo, number, body]
      properties: {<<: *repository, number: *number, body: *comment}
    before:
      - name: issue
        call: *issue
        require: |-
          // The issue or pull request must exist.
          response.status == 200
    call: {method: POST, path: *comments, json: {body: "${stamped(args.body, operation.id)}"}}
    result: *commented
    reconcile:
      # Comments come oldest first, so this skips those that were there well before the pre-read.
      call:
        path: *comments
        query:
          since: ${string(timestamp(before.issue.body.updated_at) - duration('1m'))}
          per_page: 100
          page: ${page.number}
      pages: {more_when: "response.headers.?link.orValue('').contains('rel=\"next\"')", max: 100}
      statuses: [200]
      applied_when: response.body.exists(c, stamp_of(c.body) == operation.id)
      result: >-
        response.body.filter(c, stamp_of(c.body) == operation.id)
          .map(c, {'id': c.id, 'html_url': c.html_url})[0]
    validation:
      <<: *patience
      probes:
        - name: comment
          call: {path: "/repos/${args.owner}/${args.repo}/issues/comments/${steps.main.result.id}"}
          expect: >-
            response.status == 200 && response.body.body.replace('\r\n', '\n').trim()
              == stamped(args.body, operation.id).replace('\r\n', '\n').trim()
            && response.body.issue_url == before.issue.body.url
    compensate:
      tool: delete_comment
      arguments: {owner: "${args.owner}", repo: "${args.repo}", comment_id: "${steps.main.result.id}"}

  update_comment:
    description: Replace the text of a comment.
    input_schema:
      <<: *object
      required: [owner, repo, comment_id, body]
      properties: {<<: *repository, comment_id: *comment_id, body: *comment}
    resource: *comment_resource
    changed_elsewhere: true
    before: [*old_comment]
    call: {<<: *one_comment, method: PATCH, json: {body: "${stamped(args.body, operation.id)}"}}
    result: *commented
    reconcile:
      call: *one_comment
      statuses: [200]
      applied_when: stamp_of(response.body.body) == operation.id
      result: *commented
    validation:
      <<: *patience
      probes:
        - name: comment
          call: *one_comment
          expect: >-
            response.status == 200 && response.body.body.replace('\r\n', '\n').trim()
              == stamped(args.body, operation.id).replace('\r\n', '\n').trim()
    compensate:
      tool: update_comment
      arguments:
        owner: ${args.owner}
        repo: ${args.repo}
        comment_id: ${args.comment_id}
        body: ${before.old.body.body}

  delete_comment:
    description: Delete a comment. This cannot be undone.
    destructive: true
    input_schema:
      <<: *object
      required: [owner, repo, comment_id]
      properties: {<<: *repository, comment_id: *comment_id}
    resource: *comment_resource
    before: [*old_comment]
    call: {<<: *one_comment, method: DELETE}
    # A comment's id is never used again.
    resend: always
    result: &deleted_comment "{'id': args.comment_id}"
    reconcile:
      call: *one_comment
      applied_when: response.status == 404
      result: *deleted_comment
    validation:
      <<: *patience
      probes:
        - {name: gone, call: *one_comment, expect: response.status == 404}
        # A repository that the token can no longer see gives 404 too.
        - &still_visible
          name: repository_is_visible
          call: {path: "/repos/${args.owner}/${args.repo}"}
          expect: response.status == 200

  # Branches

  create_branch:
    description: Create a branch.
    input_schema:
      <<: *object
      required: [owner, repo, branch]
      properties: {<<: *repository, branch: *branch, from: *ref}
    resource: *branch_resource
    changed_elsewhere: true
    before:
      - name: start
        call: {path: *commits, query: {sha: "${args.?from}", per_page: 1}}
        statuses: [200, 404, 409]
        require: |-
          // The repository, and the branch, tag or commit to start from, must exist.
          response.status == 200
      - name: old
        call: *one_branch
        require: |-
          // The branch must not exist yet.
          response.status == 404
    call:
      method: POST
      path: /repos/${args.owner}/${args.repo}/git/refs
      json: {ref: "refs/heads/${args.branch}", sha: "${before.start.body[0].sha}"}
    rejected_when: response.status == 409
    result: &new_branch "{'branch': args.branch, 'sha': before.start.body[0].sha}"
    reconcile:
      call: *one_branch
      applied_when: &is_at_start >-
        response.status == 200 && response.body.object.sha == before.start.body[0].sha
      result: *new_branch
    validation:
      <<: *patience
      probes: [{name: branch, call: *one_branch, expect: *is_at_start}]
    compensate:
      tool: delete_branch
      arguments:
        owner: ${args.owner}
        repo: ${args.repo}
        branch: ${args.branch}
        sha: ${before.start.body[0].sha}

  delete_branch:
    description: Delete a branch. This also closes its open pull requests.
    destructive: true
    input_schema:
      <<: *object
      required: [owner, repo, branch]
      properties:
        <<: *repository
        branch: *branch
        sha: {<<: *sha, description: The call is refused unless the branch is at this commit.}
    resource: *branch_resource
    changed_elsewhere: true
    before:
      - name: old
        call: *one_branch
        require: |-
          // The branch must exist, and be at sha if that is given.
          response.status == 200 && (!has(args.sha) || response.body.object.sha == args.sha)
    call:
      method: DELETE
      path: ["/repos/${args.owner}/${args.repo}/git/refs/heads/", {value: "${args.branch}", style: segments}]
    result: &old_branch "{'branch': args.branch, 'sha': before.old.body.object.sha}"
    reconcile:
      call: *one_branch
      applied_when: response.status == 404
      result: *old_branch
    validation:
      <<: *patience
      probes:
        - {name: gone, call: *one_branch, expect: response.status == 404}
        - *still_visible
    compensate:
      tool: create_branch
      arguments:
        owner: ${args.owner}
        repo: ${args.repo}
        branch: ${args.branch}
        from: ${before.old.body.object.sha}

  # Files

  create_file:
    <<: *committing
    description: Commit a new file to a branch. The call is refused if the file exists.
    input_schema:
      <<: *object
      required: [owner, repo, branch, path, content, message]
      properties: &file_arguments
        <<: *repository
        branch: *branch
        path: *path
        content: *content
        encoding: *encoding
        message: *message
    before: [*head]
    call: {<<: *file, method: PUT, json: {<<: *commit, content: *encoded}}
    validation:
      <<: *patience
      probes: [*commit_is_ours, *commit_is_on_branch, *file_has_content]
    compensate:
      tool: delete_file
      arguments: {<<: *same_file, unchanged_since: "${steps.main.result.commit}"}

  update_file:
    <<: *committing
    description: Commit new content for an existing file. Give the file's sha, from get_file.
    # Writing what the file already has leaves its sha as it is, so a second call would commit again.
    repeat_window: 5m
    repeatable_when: >-
      has(args.sha) && cel.bind(content, args.?encoding.orValue('') == 'base64'
        ? base64.decode(args.content) : bytes(args.content),
        cel.bind(blob, bytes('blob ' + string(size(content))) + b'\x00' + content,
          args.sha != (size(args.sha) == 40 ? sha1(blob) : sha256(blob))))
    input_schema:
      <<: *object
      required: [owner, repo, branch, path, content, message]
      properties: {<<: [*file_arguments, *version]}
    before: [*head, *old_file]
    call: {<<: *file, method: PUT, json: {<<: *commit, content: *encoded, sha: "${before.old.body.sha}"}}
    validation:
      <<: *patience
      probes: [*commit_is_ours, *commit_is_on_branch, *file_has_content]
    compensate:
      tool: update_file
      arguments: {<<: [*same_file, *old_content], unchanged_since: "${steps.main.result.commit}"}

  delete_file:
    <<: *committing
    description: Commit the removal of a file. Give the file's sha, from get_file.
    destructive: true
    input_schema:
      <<: *object
      required: [owner, repo, branch, path, message]
      properties: {<<: [*repository, *version], branch: *branch, path: *path, message: *message}
    before: [*head, *old_file]
    call: {<<: *file, method: DELETE, json: {<<: *commit, sha: "${before.old.body.sha}"}}
    validation:
      <<: *patience
      probes:
        - *commit_is_ours
        - *commit_is_on_branch
        - name: gone
          call: {<<: [*file, *contents], query: {ref: "${steps.main.result.commit}"}}
          expect: response.status == 404
    compensate:
      tool: create_file
      arguments: {<<: [*same_file, *old_content]}

  # Pull requests

  create_pull_request:
    description: Open a pull request that would merge the branch head into the branch base.
    input_schema:
      <<: *object
      required: [owner, repo, title, head, base]
      properties:
        <<: *repository
        title: *title
        body: *body
        head:
          type: string
          maxLength: 356
          pattern: '^([A-Za-z0-9_.-]+:)?[^\x00-\x20\x7f~^:?*\[\\]+$'
          not: {pattern: "(^|:)refs/"}
          description: A branch, or owner:branch for one in a fork.
        base: *branch
    before:
      - <<: *newest
        require: |-
          // The repository must exist.
          // The text must not close an issue of another repository, as "fixes a/b#1" would.
          response.status == 200
          && [args.title, args.?body.orValue('')].all(text, captures(text,
              r'(?i)(?:\b|_)(?:clos|fix|resolv|reopen)e?[sd]?[\W_]+(?:https?://\S+?/)?'
              + r'([\w.-]+/[\w.-]+)(?:[#!]|/(?:issues|pulls?)/)\d')
            .all(named, named.lowerAscii() == (args.owner + '/' + args.repo).lowerAscii()))
    call:
      method: POST
      path: /repos/${args.owner}/${args.repo}/pulls
      json: {title: "${args.title.trim()}", body: *stamped_body, head: "${args.head}", base: "${args.base}"}
    result: *opened
    reconcile: *find_opened
    validation:
      <<: *patience
      probes:
        - name: pull_request
          call: {path: "/repos/${args.owner}/${args.repo}/pulls/${steps.main.result.number}"}
          expect: >-
            response.status == 200 && response.body.title == args.title.trim()
            && (response.body.?body.orValue(null) == null ? '' : response.body.body).replace('\r\n', '\n').trim()
              == stamped(args.?body.orValue(''), operation.id).replace('\r\n', '\n').trim()
            && response.body.base.ref == args.base
            && cel.bind(head, (args.head.contains(':') ? args.head : args.owner + ':' + args.head).split(':'),
              response.body.head.user.login.lowerAscii() == head[0].lowerAscii()
              && response.body.head.ref == head[1])
    compensate: {tool: close_pull_request, arguments: *what_was_opened}

  update_pull_request:
    <<: *editing
    description: Replace a pull request's title or body, or reopen or close it.
    input_schema: *edit_arguments
    before: [*old_pull]
    call: {<<: *pull, method: PATCH, json: *changes}
    reconcile: {<<: *find_edit, call: *pull, applied_when: *is_edited}
    validation:
      <<: *patience
      probes: [{name: pull_request, call: *pull, expect: *is_edited}]
    compensate: {tool: update_pull_request, arguments: *undo_edit}

  close_pull_request:
    <<: *editing
    description: Close a pull request without merging it.
    input_schema: *numbered
    before:
      - name: old
        call: *pull
        require: |-
          // The pull request must exist, and must not be merged.
          response.status == 200 && !response.body.merged
    call: {<<: *pull, method: PATCH, json: *closing}
    reconcile:
      <<: *find_edit
      call: *pull
      applied_when: &is_closed_unmerged >-
        response.status == 200 && response.body.state == 'closed' && !response.body.merged
    validation:
      <<: *patience
      probes: [{name: closed, call: *pull, expect: *is_closed_unmerged}]
    compensate: {tool: update_pull_request, arguments: *undo_close}

  merge_pull_request:
    description: >-
      Merge a pull request. This cannot be undone. A failure with HTTP 405 means that it cannot be
      merged as it is, for example because of conflicts, failed checks or missing reviews.
    destructive: true
    input_schema:
      <<: *object
      required: [owner, repo, number, sha]
      properties:
        <<: *repository
        number: *number
        sha:
          <<: *sha
          description: The head_sha from get_pull_request. The call is refused if the head has moved.
        method: {type: string, enum: [merge, squash, rebase], description: The default is merge.}
    resource: *issue_resource
    before:
      - name: old
        call: *pull
        require: |-
          // The pull request must be open, and its head must be at sha.
          response.status == 200 && response.body.state == 'open' && response.body.head.sha == args.sha
    call:
      method: PUT
      path: /repos/${args.owner}/${args.repo}/pulls/${args.number}/merge
      json: {merge_method: "${args.?method.orValue('merge')}", sha: "${args.sha}"}
    # A pull request is merged at most once, and only at this head.
    resend: always
    rejected_when: response.status == 409
    result: &merged "{'number': args.number, 'merged': true}"
    reconcile:
      call: *pull
      statuses: [200]
      applied_when: &is_merged >-
        response.status == 200 && response.body.merged && response.body.head.sha == args.sha
      result: *merged
    validation:
      <<: *patience
      probes:
        - {name: merged, call: *pull, expect: *is_merged}
        # A merge puts the head's own commits in the base, and a squash does not. A rebase may.
        - name: history
          when: args.?method.orValue('merge') != 'rebase'
          call:
            path:
              - /repos/${args.owner}/${args.repo}/compare/
              - {value: "${before.old.body.base.ref + '...' + args.sha}", style: segments}
            query: {per_page: 1}
          expect: >-
            response.status == 200
            && (response.body.ahead_by == 0) == (args.?method.orValue('merge') == 'merge')

  # Reads

  get_repository:
    kind: read
    labels: [untrusted]
    description: Get a repository's description and default branch.
    input_schema: {<<: *object, required: [owner, repo], properties: *repository}
    call: {path: "/repos/${args.owner}/${args.repo}"}
    result: >-
      cel.bind(r, response.body, {'full_name': r.full_name, 'description': r.description,
        'default_branch': r.default_branch, 'private': r.private, 'archived': r.archived,
        'html_url': r.html_url})

  list_issues:
    kind: read
    labels: [untrusted]
    description: List issues, newest first, without pull requests. If more is true, ask for the next page.
    input_schema: &list_by_state
      <<: *object
      required: [owner, repo]
      properties: {<<: *repository, state: *states, page: *page}
    call:
      path: *issues
      query: {state: "${args.?state.orValue('open')}", <<: &paged {per_page: 50, page: "${args.?page.orValue(1)}"}}
    result: >-
      {'more': response.headers.?link.orValue('').contains('rel="next"'),
       'items': response.body.filter(i, !has(i.pull_request)).map(i, {'number': i.number, 'title': i.title, 'state': i.state,
         'author': i.user == null ? null : i.user.login, 'updated_at': i.updated_at})}

  get_issue:
    kind: read
    labels: [untrusted]
    description: Get an issue.
    input_schema: *numbered
    call: *issue
    result: >-
      cel.bind(i, response.body, {'number': i.number, 'title': i.title, 'body': i.?body.orValue(null),
        'state': i.state, 'author': i.user == null ? null : i.user.login, 'labels': i.labels.map(l, type(l) == type('') ? l : l.name),
        'comments': i.comments, 'is_pull_request': i.?pull_request.orValue(null) != null,
        'updated_at': i.updated_at, 'html_url': i.html_url})

  list_comments:
    kind: read
    labels: [untrusted]
    description: >-
      List the comments on an issue or a pull request, oldest first. If more is true, ask for the
      next page.
    input_schema:
      <<: *object
      required: [owner, repo, number]
      properties:
        <<: *repository
        number: *number
        since: {type: string, format: date-time, description: Leave out those last changed earlier.}
        page: *page
    call: {path: *comments, query: {<<: *paged, since: "${args.?since}"}}
    result: >-
      {'more': response.headers.?link.orValue('').contains('rel="next"'),
       'items': response.body.map(c, {'id': c.id, 'body': c.body,
         'author': c.user == null ? null : c.user.login, 'updated_at': c.updated_at})}

  list_branches:
    kind: read
    labels: [untrusted]
    description: List branches. If more is true, ask for the next page.
    input_schema:
      <<: *object
      required: [owner, repo]
      properties: {<<: *repository, page: *page}
    call: {path: "/repos/${args.owner}/${args.repo}/branches", query: *paged}
    result: >-
      {'more': response.headers.?link.orValue('').contains('rel="next"'),
       'items': response.body.map(b, {'branch': b.name, 'sha': b.commit.sha, 'protected': b.protected})}

  list_commits:
    kind: read
    labels: [untrusted]
    description: List the commits that lead to ref, newest first. If more is true, ask for the next page.
    input_schema:
      <<: *object
      required: [owner, repo]
      properties: {<<: *repository, ref: *ref, page: *page}
    call: {path: *commits, query: {<<: *paged, sha: "${args.?ref}"}}
    result: >-
      {'more': response.headers.?link.orValue('').contains('rel="next"'),
       'items': response.body.map(c, {'sha': c.sha, 'message': c.commit.message,
         'author': c.commit.author == null ? null : c.commit.author.?name.orValue(null),
         'date': c.commit.author == null ? null : c.commit.author.?date.orValue(null)})}

  get_commit_status:
    kind: read
    labels: [untrusted]
    description: Get the statuses that CI has reported for a commit. For GitHub Actions, use list_check_runs.
    input_schema: &of_a_commit
      <<: *object
      required: [owner, repo, sha]
      properties: {<<: *repository, sha: *sha, page: *page}
    call: {path: "/repos/${args.owner}/${args.repo}/commits/${args.sha}/status", query: *paged}
    result: >-
      {'more': response.headers.?link.orValue('').contains('rel="next"'),
       'items': response.body.statuses.map(s,
         {'context': s.context, 'state': s.state, 'description': s.description, 'url': s.target_url})}

  list_check_runs:
    kind: read
    labels: [untrusted]
    description: List a commit's check runs, such as those of GitHub Actions.
    input_schema: *of_a_commit
    call: {path: "/repos/${args.owner}/${args.repo}/commits/${args.sha}/check-runs", query: *paged}
    result: >-
      {'more': response.headers.?link.orValue('').contains('rel="next"'),
       'items': response.body.check_runs.map(r,
         {'name': r.name, 'status': r.status, 'conclusion': r.conclusion, 'url': r.html_url})}

  list_files:
    kind: read
    labels: [untrusted]
    description: List what is in a folder, or in the repository's root if there is no path. GitHub gives at most 1,000 entries.
    input_schema:
      <<: *object
      required: [owner, repo]
      properties: {<<: *repository, path: *path, ref: *ref}
    call:
      <<: *contents
      path:
        - /repos/${args.owner}/${args.repo}/
        - {value: "${has(args.path) ? 'contents/' + args.path : 'contents'}", style: segments}
      query: {ref: "${args.?ref}"}
    result: >-
      response.body.?entries.orValue([response.body])
        .map(f, {'path': f.path, 'type': f.type, 'size': f.size, 'sha': f.sha})

  get_file:
    kind: read
    labels: [untrusted]
    description: >-
      Get a file's content, and the sha that update_file and delete_file need. The content is null if
      the file is too large for the server to send.
    input_schema:
      <<: *object
      required: [owner, repo, path]
      properties: {<<: *repository, path: *path, ref: *ref, encoding: *encoding}
    call: {<<: [*file, *contents], query: {ref: "${args.?ref}"}}
    result: |-
      // The path must be a file, and a binary file needs encoding: base64.
      cel.bind(f, response.body, {'path': f.path, 'type': f.type, 'size': f.size, 'sha': f.sha,
        'content': cel.bind(content, f.?content.orValue('').replace('\n', ''),
          f.type != 'file' || (content == '' && f.size > 0) ? dyn(null)
            : args.?encoding.orValue('') == 'base64' ? content : string(base64.decode(content)))})

  list_pull_requests:
    kind: read
    labels: [untrusted]
    description: List pull requests, newest first. If more is true, ask for the next page.
    input_schema: *list_by_state
    call:
      path: /repos/${args.owner}/${args.repo}/pulls
      query: {<<: *paged, state: "${args.?state.orValue('open')}"}
    result: >-
      {'more': response.headers.?link.orValue('').contains('rel="next"'),
       'items': response.body.map(p, {'number': p.number, 'title': p.title, 'state': p.state,
         'author': p.user == null ? null : p.user.login, 'head': p.head.label, 'base': p.base.ref,
         'updated_at': p.updated_at})}

  get_pull_request:
    kind: read
    labels: [untrusted]
    description: Get a pull request, with the head_sha that merge_pull_request needs.
    input_schema: *numbered
    call: *pull
    result: >-
      cel.bind(p, response.body, {'number': p.number, 'title': p.title, 'body': p.body,
        'state': p.state, 'author': p.user == null ? null : p.user.login, 'head': p.head.label,
        'head_sha': p.head.sha, 'base': p.base.ref, 'mergeable': p.mergeable, 'merged': p.merged,
        'merge_commit_sha': p.merged ? p.?merge_commit_sha.orValue(null) : null, 'updated_at': p.updated_at,
        'html_url': p.html_url})

  get_pull_request_diff:
    kind: read
    labels: [untrusted]
    description: Get a pull request's changes, as a unified diff.
    input_schema: *numbered
    call: {<<: *pull, headers: {Accept: application/vnd.github.diff}}
    result: response.text
