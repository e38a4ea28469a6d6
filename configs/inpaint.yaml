# yaml-language-server: $schema=../schemas/exportpipe.schema.json
version: 1
model:
  entrypoint: models/inpaint.py:Inpaint
dims:
  height: {min: 36, max: 504, multiple_of: 18}
  width: {min: 36, max: 378, multiple_of: 18}
methods:
  forward: &patches
    inputs:
      features: {shape: [1, 64, height, width]}
      mask: {shape: [1, 1, height, width], range: [0, 1]}
    samples: models/inpaint.py:with_a_known_patch
    checks:
      - op: index   # patches[~is_hole]: at least one patch is known
        nth: 1
        require: ["result.shape[0] >= 1"]
  inference_forward: *patches
backends:
  pt2: {}
  executorch: {}
  portable: {type: executorch, delegate: portable}
  onnx: {}
validation:
  shapes:
    - {height: 504, width: 378}
