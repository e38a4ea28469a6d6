extends: _base.yaml
dims:
  spare: {min: 0, max: 8}
relations:
  - spare == 8 - rows
inputs:
  x: {shape: [rows, "${model.kwargs.width}"], range: [-4, 4]}
  keep: {shape: [], dtype: int64, range: [0, rows]}
outputs: {scores: scores, kept: kept}
checks:
  - {op: item, require: [0 <= result <= rows]}
backends:
  pt2: {}
  executorch: {delegate: xnnpack}
  portable: {type: executorch, delegate: portable}
  onnx: {}
  too_large: {type: onnx, budgets: {size: 1 kB}}
