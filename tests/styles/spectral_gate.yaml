version: 1
model:
  entrypoint: spectral_gate.py:Model
dims: {samples: {min: 64, max: 4000}}
inputs: {wave: {shape: [1, samples]}}
backends:
  pt2: {}
  executorch: {}
  portable: {type: executorch, delegate: portable}
  onnx: {}
