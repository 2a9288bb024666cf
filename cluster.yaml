# An autoscaling Ray cluster on AWS for fpray. Fill in the four CHANGE-ME values: see docs/clusters.md.
#   python -m pip wheel --no-deps --wheel-dir dist .
#   ray up cluster.yaml
cluster_name: fpray
auth_mode: token
max_workers: 20
upscaling_speed: 2.0
idle_timeout_minutes: 3

provider:
  type: aws
  region: us-west-2
  use_internal_ips: true      # reach it from inside the VPC, or through your VPN
  cache_stopped_nodes: false

auth:
  ssh_user: ubuntu

head_node_type: head
available_node_types:
  # It runs the driver, reads the data and writes the run, and so is the only node with a role, and never spot.
  head:
    resources: {CPU: 0}
    node_config:
      InstanceType: m6i.xlarge
      IamInstanceProfile: {Name: CHANGE-ME-head-profile}
      <<: &every_node
        # Any Ubuntu image with NVIDIA's driver and Python 3.11 or later, such as the Deep Learning Base AMI.
        ImageId: ami-CHANGE-ME
        # Without a group of ours on every node type, Ray makes one that opens SSH to the world.
        SecurityGroupIds: [sg-CHANGE-ME]
        SubnetIds: [subnet-CHANGE-ME]
        MetadataOptions: {HttpTokens: required}
        BlockDeviceMappings:
          - {DeviceName: /dev/sda1, Ebs: {VolumeSize: 200, VolumeType: gp3, Encrypted: true}}
  cpu:
    min_workers: 0
    max_workers: 12
    resources: {CPU: 16}
    node_config:
      InstanceType: m6i.4xlarge
      InstanceMarketOptions: {MarketType: spot}
      <<: *every_node
  # One L40S of 48 GB: 16 for Llama-3.1-8B in bfloat16, and 9 for its largest SAE in float32.
  gpu:
    min_workers: 0
    max_workers: 8
    resources: {CPU: 8, GPU: 1}
    node_config:
      InstanceType: g6e.2xlarge
      InstanceMarketOptions: {MarketType: spot}
      <<: *every_node

file_mounts:
  ~/fpray-dist: ./dist
  # For a gated model, this copies the token from `hf auth login` to every node:
  # ~/.cache/huggingface/token: ~/.cache/huggingface/token

setup_commands:
  - test -d ~/venv || (sudo apt-get update && sudo apt-get install -y python3-venv && python3 -m venv ~/venv)
  - grep -q venv/bin ~/.bashrc || echo 'export PATH=~/venv/bin:$PATH' >> ~/.bashrc
  # Every node must get the same Ray, and a new wheel even if its version is the old one's.
  - >-
    wheel=$(ls -t ~/fpray-dist/fpray-*.whl | head -n 1) &&
    ~/venv/bin/pip install "$wheel[cluster]" ray==2.61.0 &&
    ~/venv/bin/pip install --force-reinstall --no-deps "$wheel"
head_setup_commands: []
worker_setup_commands: []

head_start_ray_commands:
  - ray stop
  - >-
    ulimit -n 65536; ray start --head --port=6379 --disable-usage-stats --dashboard-host=127.0.0.1
    --autoscaling-config=~/ray_bootstrap_config.yaml
worker_start_ray_commands:
  - ray stop
  - ulimit -n 65536; ray start --address=$RAY_HEAD_IP:6379 --disable-usage-stats
