# yaml-language-server: $schema=../schemas/exportpipe.schema.json
version: 1
model:
  entrypoint: models/sized_fill.py:SizedFill
inputs:
  x: {shape: [], dtype: int64, range: [0, 16]}
  y: {shape: [], dtype: int64, range: [0, 16]}
  z: {shape: [], dtype: int64, range: [0, 16]}
checks:
  - op: item
    require: ["0 <= result <= 16"]
backends:
  pt2: {}
  executorch: {}
  portable: {type: executorch, delegate: portable}
  onnx: {}
