version: 1
model:
  entrypoint: graph_attention.py:Model
dims: {count: {min: 1, max: 50}, links: {min: 0, max: 200}}
inputs:
  nodes: {shape: [count, 4]}
  edges: {shape: [2, links], dtype: int64, range: [0, count - 1]}
backends:
  pt2: {}
  executorch: {}
  portable: {type: executorch, delegate: portable}
  onnx: {}
