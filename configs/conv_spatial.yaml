# yaml-language-server: $schema=../schemas/exportpipe.schema.json
version: 1
model:
  entrypoint: models/vision.py:one_conv
dims:
  batch: {min: 1, max: 16, opt: 8}
  height: {min: 64, max: 512, opt: 256}
  width: {min: 64, max: 512, opt: 256}
inputs:
  input: {shape: [batch, 3, height, width]}
backends:
  pt2: {}
  executorch: {}
  onnx: {}
  tensorrt: {optional: true}
