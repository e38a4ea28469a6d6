# yaml-language-server: $schema=../../schemas/exportpipe.schema.json
version: 1
model:
  entrypoint: transformers:WhisperForConditionalGeneration.from_pretrained
  args: [openai/whisper-tiny]
dims:
  tokens: {min: 1, max: 448, opt: 32}
methods:
  encode:
    call: model.encoder
    inputs:
      input_features: {shape: [1, 80, 3000]}
    outputs: {hidden: last_hidden_state}
  decode:
    call: forward
    inputs:
      decoder_input_ids: {shape: [1, tokens], dtype: int64, range: [0, 51864]}
      encoder_outputs: {list: [{shape: [1, 1500, 384]}]}
      use_cache: {const: false}
    outputs: {logits: logits}
backends:
  pt2: {}
  executorch: {}
  onnx: {}
