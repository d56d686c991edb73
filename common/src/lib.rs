//! What the rdma-toolkit tools share.
