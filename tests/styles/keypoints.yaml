version: 1
model:
  entrypoint: keypoints.py:Model
dims: {height: {min: 4, max: 48}, width: {min: 4, max: 48}}
inputs: {image: {shape: [1, 1, height, width]}}
backends:
  pt2: {}
  executorch: {}
  portable: {type: executorch, delegate: portable}
  onnx: {}
