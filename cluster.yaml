# A CPU head and up to 8 spot GPU workers on AWS. From this folder: ray up cluster.yaml
# Set the region and the two ImageIds first. docs/clusters.md has the rest. This file has never run on AWS.
cluster_name: noisestudy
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
    resources: {CPU: 0}   # it drives the study and trains nothing
    node_config:
      InstanceType: m6i.2xlarge
      # Your region's x86 "Deep Learning Base OSS Nvidia Driver GPU AMI (Ubuntu 24.04)". Ray's default is too old.
      ImageId: ami-00000000000000000
      BlockDeviceMappings: &disk
        - {DeviceName: /dev/sda1, Ebs: {VolumeSize: 150, VolumeType: gp3}}
  gpu_worker:
    min_workers: 0
    max_workers: 8
    resources: {CPU: 8, GPU: 1}
    node_config:
      InstanceType: g5.2xlarge
      ImageId: ami-00000000000000000
      BlockDeviceMappings: *disk
      InstanceMarketOptions: {MarketType: spot}
      # The store is --out s3://BUCKET/PREFIX, which every node must reach. Ray makes this profile for the head,
      # with full access to EC2 and S3. One of your own that allows just the bucket is safer.
      IamInstanceProfile: {Name: ray-autoscaler-v1}

file_mounts:
  ~/noisestudy: .
rsync_exclude: ["**/.git", "**/.git/**"]
rsync_filter: [.gitignore]

initialization_commands: []
setup_commands:
  # Python and Ray must be the same on every node, to the patch.
  - test -x ~/.local/bin/uv || curl -LsSf https://astral.sh/uv/install.sh | sh
  - test -d ~/venv || ~/.local/bin/uv venv --python 3.11.7 ~/venv
  - grep -q venv/bin/activate ~/.bashrc || echo 'source ~/venv/bin/activate' >> ~/.bashrc
  - >-
    ~/.local/bin/uv pip install --python ~/venv --reinstall-package noisestudy
    ray==2.61.0 torch==2.14.1 "$HOME/noisestudy[cluster]"
head_setup_commands: []
worker_setup_commands: []

head_start_ray_commands:
  - ray stop
  - >-
    ulimit -n 65536; ray start --head --port=6379 --num-cpus=0 --dashboard-host=127.0.0.1
    --disable-usage-stats --autoscaling-config=~/ray_bootstrap_config.yaml
worker_start_ray_commands:
  - ray stop
  - ulimit -n 65536; ray start --address=$RAY_HEAD_IP:6379 --disable-usage-stats
