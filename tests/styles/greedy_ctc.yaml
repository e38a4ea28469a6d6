version: 1
model:
  entrypoint: greedy_ctc.py:Model
dims: {frames: {min: 1, max: 300}}
inputs: {features: {shape: [1, 5, frames]}}
backends:
  pt2: {}
  executorch: {}
  portable: {type: executorch, delegate: portable}
  onnx: {}
