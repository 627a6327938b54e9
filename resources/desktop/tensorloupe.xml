<?xml version="1.0" encoding="UTF-8"?>
<mime-info xmlns="http://www.freedesktop.org/standards/shared-mime-info">
  <mime-type type="application/x-model-checkpoint">
    <comment>Model checkpoint</comment>
    <glob pattern="*.safetensors"/>
    <glob pattern="*.sft"/>
    <glob pattern="*.ckpt"/>
    <glob pattern="*.pt"/>
    <glob pattern="*.pth"/>
    <glob pattern="*.ptl"/>
    <glob pattern="*.pt2"/>
    <glob pattern="*.gguf"/>
    <glob pattern="*.onnx"/>
    <glob pattern="*.keras"/>
    <glob pattern="*.tflite"/>
    <glob pattern="*.ort"/>
    <glob pattern="*.pte"/>
    <glob pattern="*.mlmodel"/>
  </mime-type>
</mime-info>
