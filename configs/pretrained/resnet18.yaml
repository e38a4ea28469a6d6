# yaml-language-server: $schema=../../schemas/exportpipe.schema.json
version: 1
model:
  entrypoint: timm:create_model
  args: ["hf_hub:timm/resnet18.a1_in1k"]
  kwargs: {pretrained: true}
dims:
  batch: {min: 1, max: 8, opt: 1}
  height: {min: 64, max: 512, opt: 224}
  width: {min: 64, max: 512, opt: 224}
inputs:
  x: {shape: [batch, 3, height, width]}
outputs: {logits: 0}
data: models/photos.py:crops
backends:
  pt2: {}
  executorch: {}
  onnx: {}
  executorch_int8: {type: executorch, quantize: static_int8}
  onnx_int8: {type: onnx, quantize: static_int8}
