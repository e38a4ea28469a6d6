version: 1
model:
  entrypoint: seq2seq.py:Model
dims: {batch: {min: 1, max: 4}, read: {min: 1, max: 40}, written: {min: 1, max: 40}}
inputs:
  source: {shape: [batch, read], dtype: int64, range: [0, 19]}
  keep: {shape: [batch, read], dtype: int64, fill: padding_mask}
  target: {shape: [batch, written], dtype: int64, range: [0, 19]}
backends:
  pt2: {}
  executorch: {}
  portable: {type: executorch, delegate: portable}
  onnx: {}
