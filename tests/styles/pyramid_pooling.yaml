version: 1
model:
  entrypoint: pyramid_pooling.py:Model
dims: {batch: {min: 1, max: 2}, height: {min: 1, max: 200}, width: {min: 1, max: 200}}
inputs: {image: {shape: [batch, 3, height, width]}}
backends:
  pt2: {}
  executorch: {}
  portable: {type: executorch, delegate: portable}
  onnx: {}
