version: 1
model:
  entrypoint: streaming_conv.py:Model
dims: {length: {min: 1, max: 500}}
inputs: {chunk: {shape: [1, 2, length]}}
backends:
  pt2: {}
  executorch: {}
  portable: {type: executorch, delegate: portable}
  onnx: {}
