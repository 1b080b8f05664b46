# Ray's cluster launcher on AWS, with CPU and GPU nodes that come and go with the sweep.
# Fill in each CHANGE-ME, then, from inside the VPC:
#   ray get-auth-token --generate
#   ray up cluster/aws.yaml
#   ray dashboard cluster/aws.yaml      # a tunnel over SSH, for `ray job submit`
cluster_name: ray-sweeps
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

file_mounts:
  ~/.ray/auth_token: ~/.ray/auth_token

head_node_type: head
available_node_types:
  head:
    resources: {CPU: 0}  # it runs the driver and trains nothing
    node_config: &node
      InstanceType: m7i.xlarge
      ImageId: ami-CHANGE-ME  # Ubuntu with Docker and NVIDIA's driver
      SubnetIds: [subnet-CHANGE-ME]
      # Your own group, open to its members and to SSH from your network. The launcher's default opens SSH to all.
      SecurityGroupIds: [sg-CHANGE-ME]
      IamInstanceProfile: {Name: CHANGE-ME}  # may write the results bucket; the head's may also start nodes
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
head_setup_commands: [pip install --user boto3]
worker_setup_commands: []
head_start_ray_commands:
  - ray stop
  - RAY_AUTH_MODE=token ray start --head --port=6379 --dashboard-host=127.0.0.1 --autoscaling-config=~/ray_bootstrap_config.yaml
worker_start_ray_commands:
  - ray stop
  - RAY_AUTH_MODE=token ray start --address=$RAY_HEAD_IP:6379
