"""The FPGA back end on a host: its boards, its folder of bitstreams, and the compilers that make them."""
