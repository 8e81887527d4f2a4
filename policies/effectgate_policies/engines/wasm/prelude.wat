;; Functions that `patching.py` appends to a module built by OPA, and points its rules at.
;; Each import is the function of that name in OPA's module, and one that OPA never leaves out.
(module
  (import "opa" "memory" (memory 0))
  (import "opa" "" (func $opa_builtin0 (param i32 i32) (result i32)))
  (import "opa" "" (func $opa_builtin4 (param i32 i32 i32 i32 i32 i32) (result i32)))
  (import "opa" "" (func $opa_eval (param i32 i32 i32 i32 i32 i32 i32) (result i32)))
  (import "opa" "" (func $opa_malloc (param i32) (result i32)))
  (import "opa" "" (func $opa_free (param i32)))
  (import "opa" "" (func $opa_boolean (param i32) (result i32)))
  (import "opa" "" (func $opa_number_int (param i64) (result i32)))
  (import "opa" "" (func $opa_value_compare (param i32 i32) (result i32)))
  (import "opa" "" (func $opa_value_dump (param i32) (result i32)))
  (import "opa" "" (func $opa_string_terminated (param i32) (result i32)))
  (import "opa" "" (func $opa_value_get (param i32 i32) (result i32)))
  (import "opa" "" (func $opa_value_iter (param i32 i32) (result i32)))
  (import "opa" "" (func $opa_value_parse (param i32 i32) (result i32)))
  (import "opa" "" (func $opa_value_type (param i32) (result i32)))

  ;; One evaluation. Its arguments and result are in memory, since Wasmtime's Python binding is
  ;; slow to pass them: entry point, data, input, input length, heap, then the result.
  (func $run (param $block i32)
    (i32.store offset=20 (local.get $block)
      (call $opa_eval
        (i32.const 0)
        (i32.load offset=0 (local.get $block))
        (i32.load offset=4 (local.get $block))
        (i32.load offset=8 (local.get $block))
        (i32.load offset=12 (local.get $block))
        (i32.load offset=16 (local.get $block))
        (i32.const 1))))

  (func $text (param $value i32) (result i32)
    (if (result i32) (local.get $value)
      (then (call $opa_value_dump (local.get $value)))
      (else (i32.const 0))))

  ;; Asks the host for a built-in, with the operands as text, and 0 for those that it lacks.
  ;; The reply is negative to stop, 0 for undefined, 1 for false and 2 for true. Any other is
  ;; 2 more than the length of the result's text, which a second call copies into memory.
  (func $host (param $a i32) (param $b i32) (param $c i32) (param $d i32) (param $id i32)
    (result i32) (local $reply i32) (local $buffer i32)
    (local.set $reply
      (call $opa_builtin4 (local.get $id) (i32.const 0)
        (local.tee $a (call $text (local.get $a))) (local.tee $b (call $text (local.get $b)))
        (local.tee $c (call $text (local.get $c))) (local.tee $d (call $text (local.get $d)))))
    (if (i32.lt_s (local.get $reply) (i32.const 0)) (then unreachable))
    (if (local.get $a) (then (call $opa_free (local.get $a))))
    (if (local.get $b) (then (call $opa_free (local.get $b))))
    (if (i32.eqz (local.get $reply)) (then (return (i32.const 0))))
    (if (i32.le_u (local.get $reply) (i32.const 2))
      (then (return (call $opa_boolean (i32.sub (local.get $reply) (i32.const 1))))))
    (local.set $buffer (call $opa_malloc (local.get $reply)))
    (drop (call $opa_builtin0 (local.get $buffer) (i32.const 0)))
    (local.tee $reply
      (call $opa_value_parse (local.get $buffer) (i32.sub (local.get $reply) (i32.const 2))))
    (if (i32.eqz (local.get $reply)) (then unreachable)))

  ;; In place of a call to `opa_builtinN`, once its operands are made up to four.
  (func $builtin (param $id i32) (param $context i32)
    (param $a i32) (param $b i32) (param $c i32) (param $d i32) (result i32)
    (call $host (local.get $a) (local.get $b) (local.get $c) (local.get $d) (local.get $id)))

  ;; In place of `+`, `-` and `*`, which are operations 0, 1 and 2. Loops do this arithmetic too
  ;; often to ask the host each time, and for whole numbers under 2^31 there is only one answer.
  ;; The host gets the rest, and a product of zero, which may have a sign.
  (func $arithmetic (param $a i32) (param $b i32) (param $operation i32) (param $id i32)
    (result i32) (local $x i64) (local $y i64)
    (local.set $x (call $small (local.get $a)))
    (local.set $y (call $small (local.get $b)))
    (block $ask
      (br_if $ask (i64.eq (local.get $x) (i64.const 0x80000000)))
      (br_if $ask (i64.eq (local.get $y) (i64.const 0x80000000)))
      (if (i32.eqz (local.get $operation))
        (then (return (call $opa_number_int (i64.add (local.get $x) (local.get $y))))))
      (if (i32.eq (local.get $operation) (i32.const 1))
        (then (return (call $opa_number_int (i64.sub (local.get $x) (local.get $y))))))
      (br_if $ask (i64.eqz (local.tee $x (i64.mul (local.get $x) (local.get $y)))))
      (return (call $opa_number_int (local.get $x))))
    (call $host (local.get $a) (local.get $b) (i32.const 0) (i32.const 0) (local.get $id)))

  ;; The value if it is written as such a number, and otherwise 2^31.
  (func $small (param $value i32) (result i64)
    (local $text i32) (local $at i32) (local $digit i32) (local $negative i32) (local $size i64)
    (if (i32.ne (call $opa_value_type (local.get $value)) (i32.const 3))
      (then (return (i64.const 0x80000000))))
    (local.set $text (call $opa_value_dump (local.get $value)))
    (local.set $negative (i32.eq (i32.load8_u (local.get $text)) (i32.const 0x2d)))
    (local.set $at (i32.add (local.get $text) (local.get $negative)))
    (loop $digits
      (local.set $digit (i32.sub (i32.load8_u (local.get $at)) (i32.const 0x30)))
      (if (i32.and
            (i32.lt_u (local.get $digit) (i32.const 10))
            (i64.lt_u (local.get $size) (i64.const 0x80000000)))
        (then
          (local.set $size
            (i64.add
              (i64.mul (local.get $size) (i64.const 10)) (i64.extend_i32_u (local.get $digit))))
          (local.set $at (i32.add (local.get $at) (i32.const 1)))
          (br $digits))))
    (local.set $digit (i32.load8_u (local.get $at)))
    (call $opa_free (local.get $text))
    (if (i32.or (local.get $digit) (i64.ge_u (local.get $size) (i64.const 0x80000000)))
      (then (return (i64.const 0x80000000))))
    (select (i64.sub (i64.const 0) (local.get $size)) (local.get $size) (local.get $negative)))

  ;; In place of `opa_value_get`. In `data`, and only when it is named directly, OPA takes the
  ;; number 7 for the key "7", and the text "7" for an index. A module cannot tell how a value was
  ;; reached. So the host is told of such a near miss, under the id -1, and stops if it is in `data`.
  (func $lookup (param $collection i32) (param $key i32) (result i32)
    (local $found i32) (local $kind i32) (local $text i32)
    (if (local.tee $found (call $opa_value_get (local.get $collection) (local.get $key)))
      (then (return (local.get $found))))
    (if (i32.or (i32.eqz (local.get $collection)) (i32.eqz (local.get $key)))
      (then (return (i32.const 0))))
    (local.set $kind
      (i32.add
        (i32.mul (call $opa_value_type (local.get $collection)) (i32.const 10))
        (call $opa_value_type (local.get $key))))
    (if (i32.eq (local.get $kind) (i32.const 63)) ;; an object and a number
      (then
        (local.set $text (call $opa_string_terminated (call $opa_value_dump (local.get $key))))
        (local.set $found (call $opa_value_get (local.get $collection) (local.get $text)))))
    (if (i32.eq (local.get $kind) (i32.const 54)) ;; an array and text that starts with + to 9
      (then
        (local.set $text (call $opa_value_dump (local.get $key)))
        (local.set $found
          (i32.le_u
            (i32.sub (i32.load8_u offset=1 (local.get $text)) (i32.const 0x2b)) (i32.const 14)))
        (call $opa_free (local.get $text))))
    (if (local.get $found)
      (then
        (if (call $opa_builtin4 (i32.const -1) (i32.const 0)
              (local.get $collection) (i32.const 0) (i32.const 0) (i32.const 0))
          (then unreachable))))
    (i32.const 0))

  ;; In place of `opa_value_iter`, which gives the keys of a set or an object in the order of
  ;; their hashes. OPA sorts them, and the order shows in an array comprehension.
  ;;
  ;; The first step copies the keys, sorted, into a row of 32-byte cells, with an empty cell at
  ;; the end. The key after a given one is then the next cell. No value's own fields are longer
  ;; than a cell, and its first byte, the type, is never 0.
  (func $sorted_iter (param $collection i32) (param $previous i32) (result i32)
    (local $cell i32)
    (if (i32.lt_u (call $opa_value_type (local.get $collection)) (i32.const 6))
      (then (return (call $opa_value_iter (local.get $collection) (local.get $previous)))))
    (local.set $cell
      (if (result i32) (local.get $previous)
        (then (i32.add (local.get $previous) (i32.const 32)))
        (else (call $sorted_cells (local.get $collection)))))
    (select (local.get $cell) (i32.const 0) (i32.load8_u (local.get $cell))))

  (func $sorted_cells (param $collection i32) (result i32)
    (local $key i32) (local $size i32) (local $keys i32) (local $cells i32) (local $at i32)
    (local $cell i32)
    (loop $count
      (if (local.tee $key (call $opa_value_iter (local.get $collection) (local.get $key)))
        (then (local.set $size (i32.add (local.get $size) (i32.const 4))) (br $count))))
    (local.set $keys (call $opa_malloc (i32.add (local.get $size) (i32.const 4))))
    (loop $gather
      (if (local.tee $key (call $opa_value_iter (local.get $collection) (local.get $key)))
        (then
          (i32.store (i32.add (local.get $keys) (local.get $at)) (local.get $key))
          (local.set $at (i32.add (local.get $at) (i32.const 4)))
          (br $gather))))
    (call $sort (local.get $keys) (local.get $size))
    (local.set $cells
      (call $opa_malloc (i32.add (i32.mul (local.get $size) (i32.const 8)) (i32.const 64))))
    (local.set $cell (local.get $cells))
    (local.set $at (i32.const 0))
    (loop $copy
      (if (i32.lt_u (local.get $at) (local.get $size))
        (then
          (local.set $key (i32.load (i32.add (local.get $keys) (local.get $at))))
          (i64.store offset=0 (local.get $cell) (i64.load offset=0 (local.get $key)))
          (i64.store offset=8 (local.get $cell) (i64.load offset=8 (local.get $key)))
          (i64.store offset=16 (local.get $cell) (i64.load offset=16 (local.get $key)))
          (local.set $cell (i32.add (local.get $cell) (i32.const 32)))
          (local.set $at (i32.add (local.get $at) (i32.const 4)))
          (br $copy))))
    (i32.store8 (local.get $cell) (i32.const 0))
    (call $opa_free (local.get $keys))
    (local.get $cells))

  ;; A Shell sort of the addresses of values. Sizes and positions are in bytes.
  (func $sort (param $keys i32) (param $size i32)
    (local $gap i32) (local $next i32) (local $hole i32) (local $key i32) (local $other i32)
    (local.set $gap (local.get $size))
    (loop $pass
      (local.set $gap
        (i32.or (i32.and (i32.div_u (local.get $gap) (i32.const 3)) (i32.const -4)) (i32.const 4)))
      (local.set $next (local.get $gap))
      (loop $insert
        (if (i32.lt_u (local.get $next) (local.get $size))
          (then
            (local.set $hole (i32.add (local.get $keys) (local.get $next)))
            (local.set $key (i32.load (local.get $hole)))
            (block $placed
              (loop $shift
                (br_if $placed
                  (i32.lt_u (i32.sub (local.get $hole) (local.get $keys)) (local.get $gap)))
                (local.set $other (i32.load (i32.sub (local.get $hole) (local.get $gap))))
                (br_if $placed
                  (i32.le_s
                    (call $opa_value_compare (local.get $other) (local.get $key)) (i32.const 0)))
                (i32.store (local.get $hole) (local.get $other))
                (local.set $hole (i32.sub (local.get $hole) (local.get $gap)))
                (br $shift)))
            (i32.store (local.get $hole) (local.get $key))
            (local.set $next (i32.add (local.get $next) (i32.const 4)))
            (br $insert))))
      (br_if $pass (i32.gt_u (local.get $gap) (i32.const 4))))))
