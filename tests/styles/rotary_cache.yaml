version: 1
model:
  entrypoint: rotary_cache.py:Model
dims: {batch: {min: 1, max: 4}, length: {min: 1, max: 2048}}
inputs: {x: {shape: [batch, length, 8]}}
backends:
  pt2: {}
  executorch: {}
  portable: {type: executorch, delegate: portable}
  onnx: {}
