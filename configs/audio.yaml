# yaml-language-server: $schema=../schemas/exportpipe.schema.json
version: 1
model:
  entrypoint: models/audio.py:AudioNet
  kwargs: {pool: 3}
dims:
  length: {min: 5000, max: 300000, opt: 20001, multiple_of: "${model.kwargs.pool}"}
inputs:
  x: {shape: [1, 1, length]}
backends:
  pt2: {}
  executorch: {delegate: xnnpack}
  portable: {type: executorch, delegate: portable}
  onnx: {}
validation:
  shapes:
    - {length: 10002}
