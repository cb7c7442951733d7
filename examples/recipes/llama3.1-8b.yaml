# A whole run with the paper's LoRA and schedules, for `hab run` or `python -m benchmarks.peers`. See docs/paper.md.
model: meta-llama/Llama-3.1-8B-Instruct
max_new_tokens: 2048

lora_r: 16
lora_alpha: 32
lora_dropout: 0.1
lora_target_modules: [q_proj, k_proj, v_proj, o_proj]
weight_decay: 0.01
per_device_train_batch_size: 4
gradient_accumulation_steps: 2
router_num_train_epochs: 5
router_learning_rate: 3.0e-5
effort: null
num_train_epochs: 3
learning_rate: 2.0e-5
