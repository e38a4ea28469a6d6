version: 1
model:
  entrypoint: model.py:Meter
  kwargs: {width: 3}
dims:
  rows: {min: 2, max: 8, opt: 4, multiple_of: 2}
validation: {rtol: 1e-3}
