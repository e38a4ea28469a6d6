version: 1
model:
  entrypoint: transformers:AutoModelForImageClassification.from_pretrained
  args: [google/vit-base-patch16-224]
dims:
  batch: {min: 1, max: 4, opt: 1}
inputs:
  pixel_values: {shape: [batch, 3, 224, 224]}
outputs: {logits: logits}
backends: [executorch, onnx]
