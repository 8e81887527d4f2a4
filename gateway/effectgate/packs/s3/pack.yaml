# Each mutation first reads the object, and then writes only on condition that it is unchanged. An
# ETag names content and not a version, so that condition alone would let a late request through
# once the old content is back. A lost request is therefore resent only after a lookup.
#
# Without ListBucket, S3 answers 403 for a missing key. No read here takes 403 as an answer.
name: s3
version: 1.1.0
description: Put, copy, delete and read objects in Amazon S3 or a compatible store.
adapter: http
setup: >-
  The url is the store's endpoint without a bucket, such as https://s3.eu-west-1.amazonaws.com, and
  the credential is `auth: {aws: {region, service: s3, access_key_id, secret_access_key}}`. It needs
  s3:GetObject, s3:PutObject and s3:DeleteObject, and also s3:ListBucket, without which a missing
  key cannot be told from a forbidden one.
target:
  auth:
    aws:
      region: ${env.AWS_REGION:-us-east-1}
      service: s3
      access_key_id: ${env.AWS_ACCESS_KEY_ID}
      secret_access_key: ${env.AWS_SECRET_ACCESS_KEY}
tested_against:
  kind: emulator
  what: SeaweedFS 4.18, with signatures checked. It has not been run against Amazon S3 itself.
defaults:
  on_error: close
  changed_elsewhere: true

x-arguments:
  bucket: &bucket {type: string, pattern: "^[A-Za-z0-9][A-Za-z0-9._-]{1,253}[A-Za-z0-9]$"}
  # Some stores read a backslash as a slash, and would change another object.
  key: &key
    type: string
    description: The object's key, such as reports/2030.csv. It has no slash at either end.
    maxLength: 1024
    pattern: '^[^\\]+$'
  overwrite: &overwrite
    type: boolean
    description: Whether an existing object may be replaced. The default is true.
  if_match: &if_match
    type: string
    description: Go on only if the existing object has this ETag.
    minLength: 1
  put: &put_arguments
    bucket: *bucket
    key: *key
    overwrite: *overwrite
    if_match: *if_match
    content_type:
      type: string
      maxLength: 255
      pattern: '^[A-Za-z0-9.+_-]+/[A-Za-z0-9.+_-]+(; ?[A-Za-z0-9_-]+=[!-:<-~]+)*$'
    metadata:
      type: object
      description: User metadata. Names are in lower case, and values in ASCII with single spaces.
      maxProperties: 50
      propertyNames: {pattern: "^[a-z0-9][a-z0-9_.-]*$", not: {const: effectgate-operation}}
      # S3 decodes a value that holds =? as RFC 2047 text, so it would read back differently.
      additionalProperties: {type: string, pattern: "^[!-~]+( [!-~]+)*$", not: {pattern: '=\?'}}

x-parts:
  path: &path ["/${args.bucket}/", {value: "${args.key}", style: segments}]
  # With `read_as`, no store compresses the reply, which would change its length and its ETag.
  head: &head {method: HEAD, path: *path, read_as: sha256}
  may_write: &may_write
    name: old
    call: *head
    require: >-
      (response.status == 404
        ? !has(args.if_match)
        : args.?overwrite.orValue(true)
          && args.?if_match.orValue(response.headers.etag).replace('"', '')
            == response.headers.etag.replace('"', ''))
      || response.headers[?'x-amz-meta-effectgate-operation'].orValue('') == operation.id
  write_headers: &write_headers
    If-Match: "${before.old.status == 404 ? optional.none() : optional.of(before.old.headers.etag)}"
    If-None-Match: "${before.old.status == 404 ? optional.of('*') : optional.none()}"
    x-amz-meta-effectgate-operation: ${operation.id}
  # Another write came first. The pre-reads run again, and decide whether this one may follow it.
  raced: &raced >-
    response.status == 412
    || response.status == 409 && response.text.contains('<Code>ConditionalRequestConflict</Code>')
  unchanged: &unchanged >-
    response.status == before.old.status
    && ['etag', 'last-modified', 'x-amz-version-id', 'x-amz-meta-effectgate-operation'].all(name,
      response.headers[?name].orValue('') == before.old.headers[?name].orValue(''))
  stamp_lookup: &stamp_lookup
    call: *head
    applied_when: response.headers[?'x-amz-meta-effectgate-operation'].orValue('') == operation.id
    result: &written >-
      {'bucket': args.bucket, 'key': args.key, 'etag': response.headers.etag.replace('"', '')}
    absent_when: *unchanged
    absent_after: 30s
  put: &put
    resource: ${args.bucket}/${args.key}
    before: [*may_write]
    retry_when: *raced
    result: *written
    reconcile: *stamp_lookup
  # A store may guess a better type for an object that is labelled application/octet-stream.
  labelled: &labelled
    name: metadata
    call: *head
    expect: >-
      response.headers[?'x-amz-meta-effectgate-operation'].orValue('') == operation.id
      && args.?metadata.orValue({}).all(name,
        response.headers[?('x-amz-meta-' + name)].orValue('') == args.metadata[name])
      && (args.?content_type.orValue('application/octet-stream') == 'application/octet-stream'
        || response.headers[?'content-type'].orValue('').replace(' ', '').lowerAscii()
          == args.content_type.replace(' ', '').lowerAscii())
  source: &source
    - /${args.?source_bucket.orValue(args.bucket)}/
    - {value: "${args.source_key}", style: segments}
  # A copy can be far larger than a reply may be, so only its first 4 MiB are read.
  first_bytes: &first_bytes >-
    ${int(before.source.headers['content-length']) > 4194304
      ? optional.of('bytes=0-4194303') : optional.none()}

tools:
  put_object:
    <<: *put
    description: Store text as an object, in UTF-8. It replaces any object with that key.
    input_schema:
      type: object
      required: [bucket, key, text]
      additionalProperties: false
      properties: {<<: *put_arguments, text: {type: string}}
    call:
      method: PUT
      path: *path
      headers:
        <<: *write_headers
        Content-Type: ${args.?content_type}
        x-amz-meta-: {value: "${args.?metadata}", style: prefixed}
      body: ${args.text}
    validation:
      probes:
        - *labelled
        - name: content
          call: {path: *path, read_as: sha256}
          expect: response.status == 200 && response.sha256 == sha256(args.text)

  put_binary_object:
    <<: *put
    description: Store bytes, given in base64, as an object. It replaces any object with that key.
    input_schema:
      type: object
      required: [bucket, key, base64]
      additionalProperties: false
      properties: {<<: *put_arguments, base64: {type: string}}
    call:
      method: PUT
      path: *path
      headers:
        <<: *write_headers
        Content-Type: ${args.?content_type}
        x-amz-meta-: {value: "${args.?metadata}", style: prefixed}
      body: {value: "${args.base64}", style: base64}
    validation:
      probes:
        - *labelled
        - name: content
          call: {path: *path, read_as: sha256}
          expect: >-
            response.status == 200
            && response.sha256 == sha256(base64.decode(args.base64.replace('\r', '').replace('\n', '')))

  copy_object:
    description: >-
      Copy an object of up to 5 GB, with its metadata, to `bucket` and `key`. It replaces any object
      there. The copy's size, user metadata and first 4 MiB are checked. The rest is checked by ETag,
      unless the source was uploaded in parts or either object is encrypted with KMS.
    input_schema:
      type: object
      required: [bucket, key, source_key]
      additionalProperties: false
      properties:
        source_bucket: {<<: *bucket, description: The default is the same bucket.}
        source_key: *key
        bucket: *bucket
        key: *key
        overwrite: *overwrite
        if_match: *if_match
    resource:
      - ${args.?source_bucket.orValue(args.bucket)}/${args.source_key}
      - ${args.bucket}/${args.key}
    before:
      - name: source
        call: {method: HEAD, path: *source, read_as: sha256}
        require: response.status == 200
      - name: content
        call: {path: *source, headers: {Range: *first_bytes}, read_as: sha256}
        require: response.headers.etag == before.source.headers.etag
      - *may_write
    call:
      method: PUT
      path: *path
      # A stamp needs REPLACE, which drops whatever is not sent again.
      headers:
        <<: *write_headers
        x-amz-copy-source:
          value: ${args.?source_bucket.orValue(args.bucket)}/${args.source_key}
          style: segments
        x-amz-copy-source-if-match: ${before.source.headers.etag}
        x-amz-metadata-directive: REPLACE
        Cache-Control: ${optional.ofNonZeroValue(before.source.headers[?'cache-control'].orValue(''))}
        Content-Disposition: ${optional.ofNonZeroValue(before.source.headers[?'content-disposition'].orValue(''))}
        Content-Encoding: ${optional.ofNonZeroValue(before.source.headers[?'content-encoding'].orValue(''))}
        Content-Language: ${optional.ofNonZeroValue(before.source.headers[?'content-language'].orValue(''))}
        Content-Type: ${optional.ofNonZeroValue(before.source.headers[?'content-type'].orValue(''))}
        Expires: ${optional.ofNonZeroValue(before.source.headers[?'expires'].orValue(''))}
        x-amz-meta-:
          style: selected
          value: "${merged(before.source.headers, {'x-amz-meta-effectgate-operation': null})}"
    timeout: 2m
    retry_when: *raced
    # A copy that fails after it has begun still has status 200.
    applied_when: response.text.contains('</CopyObjectResult>')
    result: >-
      {'bucket': args.bucket, 'key': args.key, 'etag': response.text.split('<ETag>')[1]
        .split('</ETag>')[0].replace('&quot;', '').replace('&#34;', '').replace('"', '')}
    reconcile: *stamp_lookup
    validation:
      probes:
        - name: metadata
          call: *head
          # The content type is left out, because some stores guess it from the key.
          expect: >-
            response.headers[?'x-amz-meta-effectgate-operation'].orValue('') == operation.id
            && before.source.headers.all(name,
              !name.matches('^(x-amz-meta-.*|cache-control|content-(disposition|encoding|language|length))$')
              || name == 'x-amz-meta-effectgate-operation'
              || response.headers[?name].orValue('') == before.source.headers[name])
        - name: content
          call: {path: *path, headers: {Range: *first_bytes}, read_as: sha256}
          expect: response.status in [200, 206] && response.sha256 == before.content.sha256
        - name: etag
          when: int(before.source.headers['content-length']) > 4194304
          call: *head
          # Only these ETags are a hash of the content.
          expect: >-
            response.status == 200
            && ([before.source.headers, response.headers].exists(each,
                each.etag.contains('-')
                || each[?'x-amz-server-side-encryption'].orValue('AES256') != 'AES256')
              || response.headers.etag == before.source.headers.etag)

  delete_object:
    description: Delete an object, which must exist. A bucket with versioning keeps its old versions.
    destructive: true
    input_schema:
      type: object
      required: [bucket, key]
      additionalProperties: false
      properties: {bucket: *bucket, key: *key, if_match: *if_match}
    resource: ${args.bucket}/${args.key}
    before:
      - name: old
        call: *head
        require: >-
          response.status == 200
          && args.?if_match.orValue(response.headers.etag).replace('"', '')
            == response.headers.etag.replace('"', '')
    call: {method: DELETE, path: *path, headers: {If-Match: "${before.old.headers.etag}"}}
    result: &deleted "{'bucket': args.bucket, 'key': args.key, 'deleted': true}"
    reconcile:
      call: *head
      applied_when: response.status == 404
      result: *deleted
      absent_when: *unchanged
      absent_after: 30s
    validation:
      probes:
        - {name: gone, call: *head, expect: response.status == 404}

  get_object:
    kind: read
    labels: [untrusted]
    description: Read an object. The result has `text` if it is plain UTF-8, and otherwise `base64`.
    input_schema: &one_object
      type: object
      required: [bucket, key]
      additionalProperties: false
      properties: {bucket: *bucket, key: *key}
    call: {path: *path, read_as: bytes}
    # Some stores answer for a prefix, such as a folder's name, as if it were an empty object.
    rejected_when: response.status == 200 && response.headers.etag.replace('"', '') == ''
    result: >-
      cel.bind(is_text, sha256(response.text) == response.sha256 || response.body == response.text, {
        'etag': response.headers.etag.replace('"', ''),
        'content_type': response.headers[?'content-type'].orValue('application/octet-stream'),
        is_text ? 'text' : 'base64': is_text ? response.text : response.body.base64
      })

  head_object:
    kind: read
    labels: [untrusted]
    description: Read an object's size, type, ETag and user metadata. A missing key gives HTTP 404.
    input_schema: *one_object
    call: *head
    result: >-
      {
        'etag': response.headers.etag.replace('"', ''),
        'size': int(response.headers['content-length']),
        'content_type': response.headers[?'content-type'].orValue('application/octet-stream'),
        'last_modified': response.headers[?'last-modified'].orValue(''),
        'metadata': response.headers.filter(name, name.startsWith('x-amz-meta-'))
          .map(name, {'name': name.substring(11), 'value': response.headers[name]})
      }

  list_objects:
    kind: read
    labels: [untrusted]
    description: >-
      List the objects in a bucket. If the result has `next`, pass it as `after` to get more. With
      the delimiter /, deeper keys are grouped under `prefixes`, like folders.
    input_schema:
      type: object
      required: [bucket]
      additionalProperties: false
      properties:
        bucket: *bucket
        prefix: {type: string}
        delimiter: {type: string}
        limit: {type: integer, minimum: 1, maximum: 200, description: The default is 100.}
        after: {type: string, minLength: 1}
    call:
      path: /${args.bucket}
      query:
        list-type: 2
        prefix: ${args.?prefix}
        delimiter: ${args.?delimiter}
        max-keys: ${args.?limit.orValue(100)}
        continuation-token: ${args.?after}
    applied_when: response.text.contains('</ListBucketResult>')
    # Every entity but &lt; and &amp; can be decoded before the text is split at its tags.
    result: >-
      cel.bind(xml, response.text.replace('&gt;', '>').replace('&quot;', '"').replace('&#34;', '"')
        .replace('&apos;', "'").replace('&#39;', "'").replace('&#x9;', '\t').replace('&#9;', '\t')
        .replace('&#xA;', '\n').replace('&#xa;', '\n').replace('&#10;', '\n')
        .replace('&#xD;', '\r').replace('&#xd;', '\r').replace('&#13;', '\r'), {
        'objects': xml.split('<Contents>').filter(each, each.contains('</Contents>')).map(each, {
          'key': each.split('<Key>')[1].split('<')[0].replace('&lt;', '<').replace('&amp;', '&'),
          'size': int(each.split('<Size>')[1].split('<')[0]),
          'etag': each.split('<ETag>')[1].split('<')[0].replace('"', ''),
          'last_modified': each.split('<LastModified>')[1].split('<')[0]
        }),
        'prefixes': xml.split('<CommonPrefixes>').filter(each, each.contains('</CommonPrefixes>'))
          .map(each, each.split('<Prefix>')[1].split('<')[0].replace('&lt;', '<').replace('&amp;', '&')),
        ?'next': xml.contains('<IsTruncated>true<')
          ? optional.of(xml.split('<NextContinuationToken>')[1].split('<')[0]
            .replace('&lt;', '<').replace('&amp;', '&'))
          : optional.none()
      })
