# An autoscaling Ray cluster on AWS for fpray. Fill in the CHANGE-ME values: see docs/clusters.md.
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
  # It runs the driver, starts the other nodes and writes the run, and so is never spot.
  head:
    resources: {CPU: 0}
    node_config:
      InstanceType: m6i.xlarge
      IamInstanceProfile: {Name: CHANGE-ME-head-profile}
      <<: &every_node
        # The Deep Learning Base GPU AMI of Ubuntu 24.04, with NVIDIA's driver 580 or later. That of 22.04 has too
        # old a Python.
        ImageId: ami-CHANGE-ME
        # Without a group of ours on every node type, Ray makes one that opens SSH to the world.
        SecurityGroupIds: [sg-CHANGE-ME]
        # One in each of several zones, as a single zone often has no GPU left.
        SubnetIds: [subnet-CHANGE-ME-a, subnet-CHANGE-ME-b, subnet-CHANGE-ME-c]
        MetadataOptions: {HttpTokens: required}
        BlockDeviceMappings:
          - {DeviceName: /dev/sda1, Ebs: {VolumeSize: 200, VolumeType: gp3, Encrypted: true}}
  cpu:
    min_workers: 0
    max_workers: 12
    resources: {CPU: 16}
    node_config:
      InstanceType: m6i.4xlarge
      IamInstanceProfile: &reading_only {Name: CHANGE-ME-worker-profile}
      InstanceMarketOptions: {MarketType: spot}
      <<: *every_node
  # One L40S of 48 GB: 16 for Llama-3.1-8B in bfloat16, and 9 for its largest SAE in float32.
  gpu:
    min_workers: 0
    max_workers: 8
    resources: {CPU: 8, GPU: 1}
    node_config:
      InstanceType: g6e.2xlarge
      IamInstanceProfile: *reading_only
      # Spot machines are cheaper, and a run survives their loss. But an account's quota of them is often 0, and Ray
      # then asks for them for ever. Once you have a quota:
      # InstanceMarketOptions: {MarketType: spot}
      <<: *every_node

file_mounts:
  ~/fpray-dist: ./dist
  ~/fpray-constraints.txt: ./constraints.txt
  # For a gated model, put a read token into this file. That of a login in the browser would expire.
  # ~/.cache/huggingface/token: ~/.config/fpray/hub-token

setup_commands:
  - python3 -c 'import sys; sys.exit("fpray needs Python 3.11 or later." if sys.version_info < (3, 11) else 0)'
  # At its first boot a machine upgrades itself, and holds apt's locks meanwhile.
  - cloud-init status --wait || true
  - >-
    test -x ~/venv/bin/pip || for attempt in $(seq 40); do
    sudo apt-get update && sudo apt-get install -y python3-venv && python3 -m venv ~/venv && break; sleep 15; done
  - grep -q venv/bin ~/.bashrc || echo 'export PATH=~/venv/bin:$PATH' >> ~/.bashrc
  # Every node must get the same libraries, and a new wheel even if its version is the old one's.
  - >-
    wheel=$(ls -t ~/fpray-dist/fpray-*.whl | head -n 1) &&
    ~/venv/bin/pip install --constraint ~/fpray-constraints.txt "$wheel[cluster,saelens]" &&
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
