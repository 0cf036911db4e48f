# Machines of your own that you reach by SSH, with one folder mounted on all of them. From the checkout's root:
#   ray up examples/own-machines.yaml
# Ray copies the SSH key to the head, so make one for this cluster. Its ports are open to the machines' network,
# behind its token.
cluster_name: noisestudy
auth_mode: token

provider:
  type: local
  head_ip: 192.0.2.10
  worker_ips: [192.0.2.11, 192.0.2.12]

auth:
  ssh_user: you
  ssh_private_key: ~/.ssh/noisestudy

# The code is named part by part, because `ray up` reads every file below a mounted folder, whatever the rsync
# filters say.
file_mounts:
  ~/noisestudy/study: study
  ~/noisestudy/trainables: trainables
  ~/noisestudy/search_spaces: search_spaces
  ~/noisestudy/analysis: analysis
  ~/noisestudy/pyproject.toml: pyproject.toml
  ~/noisestudy/README.md: README.md
rsync_exclude: [__pycache__]

setup_commands:
  # Python and these libraries must be the same on every node, to the patch, even on one that starts later.
  - test -x ~/.local/bin/uv || curl -LsSf https://astral.sh/uv/install.sh | sh
  - test -d ~/venv || ~/.local/bin/uv venv --python 3.11.7 ~/venv
  - grep -q venv/bin/activate ~/.bashrc || echo 'source ~/venv/bin/activate' >> ~/.bashrc
  - >-
    ~/.local/bin/uv pip install --python ~/venv --reinstall-package noisestudy
    ray==2.61.0 torch==2.14.1 transformers==5.27.1 timm==1.0.32 "$HOME/noisestudy[cluster]"

# `ray stop` ends every Ray process of this user on the machine, not only this cluster's.
# The variable selects Ray's first autoscaler. With the second, `ray up` succeeds but no worker ever starts.
head_start_ray_commands:
  - ray stop
  - >-
    RAY_enable_autoscaler_v2=0 ray start --head --port=6379 --dashboard-host=127.0.0.1 --disable-usage-stats
    --autoscaling-config=~/ray_bootstrap_config.yaml
worker_start_ray_commands:
  - ray stop
  - ray start --address=$RAY_HEAD_IP:6379 --disable-usage-stats
