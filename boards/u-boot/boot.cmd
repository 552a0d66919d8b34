# A system.dtb beside this script is preferred to the tree that U-Boot runs on.
setenv gobare_disk "${devtype} ${devnum}:${distro_bootpart}"
setenv gobare_tree ${fdtcontroladdr}
if test -e ${gobare_disk} ${prefix}system.dtb; then
    load ${gobare_disk} ${fdt_addr_r} ${prefix}system.dtb && setenv gobare_tree ${fdt_addr_r}
fi
load ${gobare_disk} ${kernel_addr_r} ${prefix}Image && booti ${kernel_addr_r} - ${gobare_tree}
