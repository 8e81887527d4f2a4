name: filesystem
version: 1.1.0
description: Every tool of the reference filesystem MCP server.
adapter: mcp
setup: >-
  The target's command starts @modelcontextprotocol/server-filesystem, and names the folders that
  agents may use. Keep the gateway's own files outside those folders.
tested_against: {kind: real_server, what: "@modelcontextprotocol/server-filesystem 2026.8.31"}

defaults:
  timeout: 20s
  on_error: close
  # Each of these errors comes before the one system call that changes anything.
  rejected_when: >-
    response.is_error && response.text.matches(
      '^(Access denied - |Parent directory does not exist: |Ambiguous Unicode path component: '
      + '|Could not find exact match for edit:|Destination already exists: '
      + '|MCP error -32602: Input validation error|The argument \'path\' must be '
      + '|E(NOENT|EXIST|ISDIR|NOTDIR|ACCES|PERM|ROFS|LOOP|XDEV|INVAL): '
      + '|ENAMETOOLONG: name too long, (realpath|open|lstat) )')

# A pre-read that fails does not stop the call, so that the agent gets the server's own error.
x-any-answer: &any_answer response.is_error in [true, false]

# A file can be spelt in many ways: relative, absolute, or with `~`. Its name is the same in all of
# them, so a call holds the name as well as the path.
x-path: &path
  - ${args.path}
  - ${'**/' + captures(args.path, r'([^/\\]*)[/\\]*$')[0].lowerAscii()}

x-info: &info {tool: get_file_info, arguments: {path: "${args.path}"}}
x-text: &text {tool: read_text_file, arguments: {path: "${args.path}"}}

# The server reads requests in order. Once it has answered a lookup, it has begun the lost request
# or will never see it, and a request takes a few system calls.
x-file-is-unchanged: &file_is_unchanged
  absent_when: response.is_error == before.file.is_error && response.text == before.file.text
  absent_after: 2s

x-rounds: &rounds {attempts: 3, interval: 100ms}

tools:
  read_file: {kind: read, labels: [untrusted], known_arguments: [path, head, tail]}
  read_text_file: {kind: read, labels: [untrusted], known_arguments: [path, head, tail]}
  read_media_file: {kind: read, labels: [untrusted], known_arguments: [path]}
  read_multiple_files: {kind: read, labels: [untrusted], known_arguments: [paths]}
  list_directory: {kind: read, labels: [untrusted], known_arguments: [path]}
  list_directory_with_sizes: {kind: read, labels: [untrusted], known_arguments: [path, sortBy]}
  directory_tree: {kind: read, labels: [untrusted], timeout: 2m, known_arguments: [path, excludePatterns]}
  search_files: {kind: read, labels: [untrusted], timeout: 2m, known_arguments: [path, pattern, excludePatterns]}
  get_file_info: {kind: read, known_arguments: [path]}
  list_allowed_directories: {kind: read, known_arguments: []}

  write_file:
    known_arguments: [path, content]
    destructive: true
    resource: *path
    repeat_window: 0s
    before:
      - {name: info, call: *info, require: *any_answer}
      # A file over 1 MiB is not kept. The empty path is a folder, so that read is an error.
      - name: file
        call:
          tool: read_text_file
          arguments:
            path: >-
              ${captures(before.info.text, r'^size: (\d+)').all(n, int(n) <= 1048576)
                ? args.path : ''}
        require: *any_answer
    reconcile:
      <<: *file_is_unchanged
      call: *text
      timeout: 30s
      # Content that was there already does not show that the request has landed.
      applied_when: >-
        !response.is_error && response.text == args.content
        && (before.file.is_error || before.file.text != args.content)
      result: "{'content': 'Successfully wrote to ' + args.path}"
    validation:
      <<: *rounds
      probes:
        - name: file_has_the_content
          call: *text
          timeout: 30s
          expect: "!response.is_error && response.text == args.content"
    # The server cannot delete a new file, or write back bytes that are not UTF-8. Without
    # `content`, the undoing is refused.
    compensate:
      tool: write_file
      arguments: &earlier_text
        path: ${args.path}
        content: >-
          ${before.file.is_error || before.file.text.contains('\ufffd')
            ? optional.none() : optional.of(before.file.text)}

  edit_file:
    labels: [untrusted]
    known_arguments: [path, edits, dryRun]
    destructive: true
    resource: *path
    repeatable_when: args.?dryRun.orValue(false)
    changed_elsewhere: true
    before:
      - {name: info, call: *info, require: *any_answer}
      # A reply holds the text twice, so a file over 6 MiB may not fit in one. It is not read.
      - name: file
        call:
          tool: read_text_file
          arguments:
            path: >-
              ${captures(before.info.text, r'^size: (\d+)').all(n, int(n) <= 6291456)
                ? args.path : ''}
        timeout: 30s
        require: *any_answer
      # The server matches loosely and indents by its own rules, so its dry run says what to expect.
      - name: preview
        call:
          tool: edit_file
          arguments: {path: "${args.path}", edits: "${args.edits}", dryRun: true}
        timeout: 30s
        require: *any_answer
    reconcile:
      <<: *file_is_unchanged
      call: *text
      timeout: 30s
      # The server turns CRLF into LF as it reads the file, and again as it makes the diff.
      applied_when: >-
        !response.is_error && !before.file.is_error && !before.preview.is_error
        && (args.?dryRun.orValue(false) || (
          response.text != before.file.text
          && response.text.replace('\r\n', '\n') == patched(
            before.file.text.replace('\r\n', '\n').replace('\r\n', '\n'), before.preview.text)))
      result: before.preview.body
    validation:
      <<: *rounds
      probes:
        - name: file_has_the_edits
          when: "!args.?dryRun.orValue(false) && !before.file.is_error && !before.preview.is_error"
          call: *text
          timeout: 30s
          # After any other error there is no `content`, and the probe cannot tell.
          expect: >-
            !(response.is_error && response.text.startsWith('ENOENT'))
            && response.body.content.replace('\r\n', '\n') == patched(
              before.file.text.replace('\r\n', '\n').replace('\r\n', '\n'), before.preview.text)
        - name: file_is_unchanged
          when: args.?dryRun.orValue(false) && !before.file.is_error
          call: *text
          timeout: 30s
          expect: "!response.is_error && response.text == before.file.text"
    compensate: {tool: write_file, arguments: *earlier_text}

  create_directory:
    known_arguments: [path]
    resource: *path
    repeat_window: 0s
    before:
      - {name: info, call: *info, require: *any_answer}
    reconcile:
      call: *info
      applied_when: >-
        before.info.is_error && !response.is_error && response.text.contains('\nisDirectory: true\n')
      absent_when: response.is_error == before.info.is_error
      absent_after: 2s
      result: "{'content': 'Successfully created directory ' + args.path}"
    validation:
      <<: *rounds
      probes:
        - name: folder_exists
          call: *info
          expect: "!response.is_error && response.text.contains('\\nisDirectory: true\\n')"

  move_file:
    known_arguments: [source, destination]
    destructive: true
    resource:
      - ${args.source}
      - ${args.destination}
      - ${'**/' + captures(args.source, r'([^/\\]*)[/\\]*$')[0].lowerAscii()}
      - ${'**/' + captures(args.destination, r'([^/\\]*)[/\\]*$')[0].lowerAscii()}
    # The server refuses a second move by itself, since the destination exists.
    repeat_window: 0s
    before:
      - name: source
        call: &source {tool: get_file_info, arguments: {path: "${args.source}"}}
        require: *any_answer
      - name: destination
        call: &destination {tool: get_file_info, arguments: {path: "${args.destination}"}}
        require: *any_answer
      # A file over 1 MiB is known only by its size, time and permissions.
      - name: file
        call:
          tool: read_text_file
          arguments:
            path: >-
              ${captures(before.source.text, r'^size: (\d+)').all(n, int(n) <= 1048576)
                ? args.source : ''}
        require: *any_answer
      - name: folder
        call: {tool: list_directory, arguments: {path: "${args.source}"}}
        require: *any_answer
    reconcile:
      call: *destination
      # A move keeps a file's time of modification, but some file systems change a folder's.
      applied_when: &arrived >-
        before.destination.is_error && !before.source.is_error && !response.is_error
        && cel.bind(kept,
          before.folder.is_error ? r'(?m)^((?:size|modified|isFile|permissions): .*)$'
            : r'(?m)^((?:isDirectory|permissions): .*)$',
          captures(response.text, kept) == captures(before.source.text, kept))
      absent_when: response.is_error == before.destination.is_error
      absent_after: 2s
      result: "{'content': 'Successfully moved ' + args.source + ' to ' + args.destination}"
    validation:
      <<: *rounds
      probes:
        - name: source_is_gone
          call: *source
          expect: >-
            response.is_error && response.text.matches('^(ENOENT|Parent directory does not exist)')
        - {name: destination_exists, call: *destination, expect: *arrived}
        - name: file_has_the_content
          when: "!before.file.is_error"
          call: {tool: read_text_file, arguments: {path: "${args.destination}"}}
          expect: "!response.is_error && response.text == before.file.text"
        - name: folder_has_the_entries
          when: "!before.folder.is_error"
          call: {tool: list_directory, arguments: {path: "${args.destination}"}}
          expect: "!response.is_error && response.text == before.folder.text"
    compensate:
      tool: move_file
      arguments: {source: "${args.destination}", destination: "${args.source}"}
