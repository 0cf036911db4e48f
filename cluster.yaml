# A CPU head and up to 8 spot GPU workers on AWS. All are billed until: ray down cluster.yaml
# This is an example. `noisestudy cluster-file --region R` prints it with your image, roles and bucket.
# The store for its studies is --out s3://BUCKET/results
# docs/clusters.md has the rest. This file has run against a stand-in for AWS only.
cluster_name: "noisestudy"  # the head's role may start and end only nodes of this name
auth_mode: token
max_workers: 8
upscaling_speed: 8
idle_timeout_minutes: 5

provider:
  type: aws
  region: us-west-2
  cache_stopped_nodes: false
  # Ray's own security group admits SSH from outside, and all else only between the nodes.

auth:
  ssh_user: ubuntu

head_node_type: head
available_node_types:
  head:
    resources: {CPU: 0}  # it drives the study and trains nothing
    node_config:
      InstanceType: m6i.2xlarge
      ImageId: &image ami-00000000000000000  # Deep Learning Base OSS Nvidia Driver GPU AMI (Ubuntu 24.04)
      IamInstanceProfile: {Name: "HEAD_PROFILE"}
      BlockDeviceMappings: &disk
        - {DeviceName: /dev/sda1, Ebs: {VolumeSize: 200, VolumeType: gp3, DeleteOnTermination: true}}
  # When AWS refuses one type of worker, the next is tried.
  g5.2xlarge:
    min_workers: 0
    max_workers: 8
    resources: {CPU: 8, GPU: 1}
    node_config:
      InstanceType: g5.2xlarge
      ImageId: *image
      IamInstanceProfile: {Name: "WORKER_PROFILE"}
      BlockDeviceMappings: *disk
      InstanceMarketOptions: {MarketType: spot}
  g6.2xlarge:
    min_workers: 0
    max_workers: 8
    resources: {CPU: 8, GPU: 1}
    node_config:
      InstanceType: g6.2xlarge
      ImageId: *image
      IamInstanceProfile: {Name: "WORKER_PROFILE"}
      BlockDeviceMappings: *disk
      InstanceMarketOptions: {MarketType: spot}
  g6e.2xlarge:
    min_workers: 0
    max_workers: 8
    resources: {CPU: 8, GPU: 1}
    node_config:
      InstanceType: g6e.2xlarge
      ImageId: *image
      IamInstanceProfile: {Name: "WORKER_PROFILE"}
      BlockDeviceMappings: *disk
      InstanceMarketOptions: {MarketType: spot}

# The nodes install the code that you have. It is named part by part, because `ray up` reads every file
# below a mounted folder, whatever the rsync filters say. Its warning about mounted files concerns Docker only.
file_mounts:
  ~/noisestudy/study: study
  ~/noisestudy/trainables: trainables
  ~/noisestudy/search_spaces: search_spaces
  ~/noisestudy/analysis: analysis
  ~/noisestudy/pyproject.toml: pyproject.toml
  ~/noisestudy/README.md: README.md
rsync_exclude: [__pycache__]

initialization_commands: []
setup_commands:
  # Python and these libraries must be the same on every node, to the patch, even on one that starts later.
  - test -x ~/.local/bin/uv || curl -LsSf https://astral.sh/uv/install.sh | sh
  - test -d ~/venv || ~/.local/bin/uv venv --python 3.11.7 ~/venv
  - grep -q venv/bin/activate ~/.bashrc || echo 'source ~/venv/bin/activate' >> ~/.bashrc
  - >-
    ~/.local/bin/uv pip install --python ~/venv --reinstall-package noisestudy
    ray==2.61.0 torch==2.14.1 transformers==5.27.1 timm==1.0.32 "$HOME/noisestudy[cluster]"
head_setup_commands: []
worker_setup_commands: []

# Ray asks for the same type of worker however often AWS refuses it. Only its first autoscaler can be given
# another rule, and the two variables do that.
head_start_ray_commands:
  - ray stop
  - >-
    ulimit -n 65536; RAY_enable_autoscaler_v2=0 RAY_AUTOSCALER_UTILIZATION_SCORER=study.aws.worker_types.score
    ray start --head --port=6379 --num-cpus=0 --dashboard-host=127.0.0.1
    --disable-usage-stats --autoscaling-config=~/ray_bootstrap_config.yaml
worker_start_ray_commands:
  - ray stop
  - ulimit -n 65536; ray start --address=$RAY_HEAD_IP:6379 --disable-usage-stats
