# The paper's hyperparameters for Stage 1. The dataset comes from:
#   hab prepare --model meta-llama/Llama-3.1-8B-Instruct --dataset FILE --effort none --output_dir out/llama3.1-8b/prepared
model_name_or_path: meta-llama/Llama-3.1-8B-Instruct
dataset: out/llama3.1-8b/prepared/data/depths.jsonl
output_dir: out/llama3.1-8b/router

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
num_train_epochs: 5
learning_rate: 3.0e-5
