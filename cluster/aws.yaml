# Ray's cluster launcher on AWS, with CPU and GPU nodes that come and go with the sweep.
# Fill in each CHANGE-ME, then, from inside the VPC:
#   pip install -c constraints.txt '.[cluster]' boto3
#   ray up cluster/aws.yaml
#   ray dashboard cluster/aws.yaml      # a tunnel over SSH, for `ray job submit`
cluster_name: ray-sweeps
auth_mode: token  # `ray up` makes ~/.ray/auth_token, and takes it to the nodes
max_workers: 12
idle_timeout_minutes: 5

provider:
  type: aws
  region: us-west-2
  use_internal_ips: true
  cache_stopped_nodes: false

auth:
  ssh_user: ubuntu

docker:
  image: CHANGE-ME/ray-sweeps  # built from cluster/Dockerfile
  container_name: ray
  run_options: [--ulimit nofile=65536:65536]

# Each node pulls the image as it starts. For a private registry, log in here.
initialization_commands: []

head_node_type: head
available_node_types:
  head:
    resources: {CPU: 0}  # it runs the driver and trains nothing
    node_config: &node
      InstanceType: m7i.xlarge
      ImageId: ami-CHANGE-ME  # Ubuntu with Docker, NVIDIA's driver and its container toolkit
      SubnetIds: [subnet-CHANGE-ME]
      # Your own group, open to its members and to SSH from your network. The launcher's default opens SSH to all.
      SecurityGroupIds: [sg-CHANGE-ME]
      IamInstanceProfile: {Name: CHANGE-ME}  # may write the results bucket; the head's may also start nodes
      MetadataOptions: {HttpTokens: required}
      BlockDeviceMappings: [{DeviceName: /dev/sda1, Ebs: {VolumeSize: 200}}]
  cpu:
    min_workers: 0
    max_workers: 8
    resources: {CPU: 16}
    node_config: {<<: *node, InstanceType: c7i.4xlarge}
  gpu:
    min_workers: 0
    max_workers: 4
    resources: {CPU: 8, GPU: 1}
    node_config: {<<: *node, InstanceType: g6.2xlarge}

setup_commands: []
head_setup_commands: []
worker_setup_commands: []
head_start_ray_commands:
  - ray stop
  - ray start --head --port=6379 --dashboard-host=127.0.0.1 --autoscaling-config=~/ray_bootstrap_config.yaml
worker_start_ray_commands:
  - ray stop
  - ray start --address=$RAY_HEAD_IP:6379
