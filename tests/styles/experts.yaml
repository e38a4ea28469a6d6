version: 1
model:
  entrypoint: experts.py:Model
dims: {tokens: {min: 1, max: 64}}
inputs: {x: {shape: [tokens, 6]}}
backends:
  pt2: {}
  executorch: {}
  portable: {type: executorch, delegate: portable}
  onnx: {}
