# yaml-language-server: $schema=../schemas/exportpipe.schema.json
version: 1
model:
  entrypoint: models/vision.py:classifier
dims:
  batch: {min: 1, max: 32, opt: 8}
inputs:
  input: {shape: [batch, 3, 224, 224]}
outputs: {logits: 0}
backends:
  pt2: {}
  executorch: {}
  onnx: {}
  tensorrt: {optional: true}
validation:
  shapes:
    - {batch: 4}
    - {batch: 16}
