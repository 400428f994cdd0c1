# The paper's Model Removal table for watermarks, on Stable Diffusion 1.5. Never run by us.
#   icd annotate CC12M found
#   icd mix found watermark --concept watermark --share 0.5 --total 100000 --test 10000
#   icd benchmark watermark out --model SD15 --recipe paper-model-removal --concept watermark
generate: {count: 10000}

benchmark:
  methods:
    - base
    - esd-x
    - negative-prompt
    - sld-weak
    - sld-medium
    - sld-strong
    - sld-max
    - name: the paper's form
      method: model-removal
      set: {train.contrast: false, generate.negative_window: 1, generate.negative_cells: all}
    - {name: model-removal, seeds: [0, 1, 2]}
