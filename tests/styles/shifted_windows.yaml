version: 1
model:
  entrypoint: shifted_windows.py:Model
dims: {h: {min: 3, max: 40}, w: {min: 3, max: 40}}
inputs: {x: {shape: [1, h, w, 8]}}
backends:
  pt2: {}
  executorch: {}
  portable: {type: executorch, delegate: portable}
  onnx: {}
