# Stage 2 exactly as the paper prints it, for comparison. docs/method.md says why the defaults differ.
# It goes on from the router's adapter, so examples/stage2.py needs --router too.
use_peft: true
lora_r: 16
lora_alpha: 32
lora_dropout: 0.1
lora_target_modules: [q_proj, k_proj, v_proj, o_proj]
weight_decay: 0.01
max_grad_norm: 1.0
max_length: 512
per_device_train_batch_size: 4
gradient_accumulation_steps: 2
num_train_epochs: 3
learning_rate: 2.0e-5
ranking_weight: 0.03
pareto_weight: 0.01
margin: 0.5
probe_delta: 0.05

effort: null
start_from_router: true
instruction_share: 1.0
target_retention: null
pruning_unit: token
fisher_refresh: step
pair_epsilon: 1.0e-6
quality_targets: original
quality_reduction: sum
slope_estimate: literal
straight_through: false
budgeter_learning_rate: null
