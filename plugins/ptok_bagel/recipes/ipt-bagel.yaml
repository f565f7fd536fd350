# IPT's main experiments, with its Tables 7 and 9, on rendered rooms in place of AI2-THOR.
# As it stands: perspective taking, mixed. The other tasks and modes are overrides:
#   path tracing  tasks.0.type=path-tracing tasks.0.size=512
#   counting      tasks.0.type=multiview-counting tasks.0.size=512
#   IPT           tasks.0.training=imagination
#   text CoT      tasks.0.training=text-cot 'tokens={}'
#   label-only    tasks.0.training=label-only 'tokens={}'
#   released data 'data={sets: {type: imagined, file: FOLDER}}' 'tasks=[{type: imagination}]'
model: ByteDance-Seed/BAGEL-7B-MoT

tokens:
  view:
    type: vae-latents          # with BAGEL's own autoencoder
    image_size: 1024           # 64 x 64 patches
    weight: 1                  # of the flow loss, against the language loss
    timesteps: 50
    shift: 3
    guidance: {text: 4, image: 2, interval: [0, 1], renorm: text_channel}
    rounds: 1

data:
  rooms: {type: rooms, limit: 5000, size: 32, holdout: 200}   # the task renders its own views

tasks:
  - {type: perspective-taking, training: mixed, size: 1024}

train:
  method: full                 # with the connector
  vision: true
  parallel: fsdp
  gradient_checkpointing: true
  lr: 1.0e-5
  projector_lr: 1.0e-5
  vision_lr: 1.0e-5
  betas: [0.9, 0.95]
  epsilon: 1.0e-15
  warmup: 2000
  schedule: constant
  clip: 1
  ema: 0.9999
  batch_tokens: 262144         # 32,768 on each of the paper's eight cards
  row_tokens: 32768
  max_length: 24576
  epochs: 5                    # the paper gives no length

eval: {temperature: 0.3, max_tokens: 4096, batch_size: 4, untrained: false}
