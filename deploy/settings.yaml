# Settings for `make cluster-up`. Edit them here, or name another file with SETTINGS=FILE, whose
# values override these. Nothing here is secret.

name: foray            # Lower-case letters, digits and hyphens.
head_cpus: 2           # Head CPUs for rollout actors. The learner uses the rest.
worker_cpus: null      # CPUs per worker for rollout actors. null is all of them.
dmlab_wheel: null      # The path of a DeepMind Lab wheel, to install on every node.
system_packages: []    # Additional Debian or Ubuntu packages for every node.
package_index: null    # The nodes' Python package index. null is PyPI.
environment: null      # An existing virtual environment on the nodes. null builds ~/.foray/venv.
grafana_archive: https://dl.grafana.com/oss/release/grafana-12.1.1.linux-amd64.tar.gz # Or null.

# For aws and gcp.
ssh_from: null         # Required: the CIDR range allowed to use SSH, such as 203.0.113.7/32.
max_workers: 8         # Spot instances, added as runs request CPUs.
idle_minutes: 5        # A worker is deleted after this idle time.
disk_gb: 150

aws:
  region: us-west-2
  user: ubuntu
  head_machine: g6.2xlarge
  worker_machine: c7i.4xlarge
  # An AMI ID, or the Systems Manager parameter that holds one.
  head_image: /aws/service/deeplearning/ami/x86_64/base-oss-nvidia-driver-gpu-ubuntu-24.04/latest/ami-id
  worker_image: /aws/service/canonical/ubuntu/server/24.04/stable/current/amd64/hvm/ebs-gp3/ami-id

gcp:
  project: null        # Required.
  zone: us-central1-a
  user: ubuntu
  head_machine: g2-standard-8 # Must be of a series with an attached GPU.
  worker_machine: n2d-standard-16
  head_image: projects/ubuntu-os-accelerator-images/global/images/family/ubuntu-accelerator-2404-amd64-with-nvidia-580
  worker_image: projects/ubuntu-os-cloud/global/images/family/ubuntu-2404-lts-amd64

ssh:
  head: null           # Required: an address that you and the workers can reach.
  workers: []
  user: ubuntu
  key: ~/.ssh/foray    # Without a passphrase. The head gets a copy, to start the workers.

compose:
  workers: 2
  gpu: false
