# A whole run with the paper's LoRA and schedules, for `hab run` or `python -m benchmarks.peers`. See docs/paper.md.
model: deepseek-ai/DeepSeek-R1-Distill-Qwen-7B
max_new_tokens: 16384
# Rows this long need a smaller batch.
generation_batch_size: 8

lora_r: 16
lora_alpha: 32
lora_dropout: 0.1
lora_target_modules: [q_proj, k_proj, v_proj, o_proj]
weight_decay: 0.01
per_device_train_batch_size: 1
gradient_accumulation_steps: 8
router_num_train_epochs: 5
router_learning_rate: 3.0e-5
effort: null
num_train_epochs: 3
learning_rate: 2.0e-5
