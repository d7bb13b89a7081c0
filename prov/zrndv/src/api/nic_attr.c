/* SPDX-License-Identifier: BSD-2-Clause */
/* Makes, copies, prints and frees a struct fid_nic. */
#include "api/nic_attr.h"

#include <stdio.h>
#include <stdlib.h>

#include "api/enosys.h"
#include "cm/sysfs.h"

enum { TEXT_MAX = 64 };

/* One allocation holds it all. A text that is empty has NULL in the attributes. */
struct nic {
	struct fid_nic fid;
	struct fi_device_attr device;
	struct fi_bus_attr bus;
	struct fi_link_attr link;
	char name[IF_NAMESIZE], device_id[TEXT_MAX], version[TEXT_MAX], vendor_id[TEXT_MAX];
	char driver[TEXT_MAX], address[ZRNDV_HARDWARE_TEXT_MAX], network_type[TEXT_MAX];
};

static char *or_null(char *text)
{
	return *text ? text : NULL;
}

static struct fid_nic *copy_of(const struct nic *original)
{
	struct nic *nic = malloc(sizeof(*nic));

	if (!nic)
		return NULL;
	*nic = *original;
	nic->fid.device_attr = &nic->device;
	nic->fid.bus_attr = &nic->bus;
	nic->fid.link_attr = &nic->link;
	nic->device = (struct fi_device_attr){ .name = nic->name,
					       .device_id = or_null(nic->device_id),
					       .device_version = or_null(nic->version),
					       .vendor_id = or_null(nic->vendor_id),
					       .driver = or_null(nic->driver) };
	nic->link.address = or_null(nic->address);
	nic->link.network_type = nic->network_type;
	return &nic->fid;
}

static int nic_close(struct fid *fid)
{
	free(zrndv_container(fid, struct nic, fid.fid));
	return 0;
}

static int nic_control(struct fid *fid, int command, void *arg)
{
	struct fid_nic **copy = arg;

	if (command != FI_DUP)
		return -FI_ENOSYS;
	*copy = copy_of(zrndv_container(fid, struct nic, fid.fid));
	return *copy ? 0 : -FI_ENOMEM;
}

/* The layout is that of libfabric's own providers, since scripts read it from fi_info -v. */
static int nic_tostr(const struct fid *fid, char *text, size_t size)
{
	const struct nic *nic = zrndv_container(fid, const struct nic, fid.fid);
	const struct fi_pci_attr *pci = &nic->bus.attr.pci;
	char bus[4 * TEXT_MAX] = "FI_BUS_UNKNOWN";
	size_t used = strnlen(text, size);

	if (nic->bus.bus_type == FI_BUS_PCI)
		snprintf(bus, sizeof(bus),
			 "FI_BUS_PCI\n"
			 "            fi_pci_attr:\n"
			 "                domain_id: %u\n"
			 "                bus_id: %u\n"
			 "                device_id: %u\n"
			 "                function_id: %u",
			 pci->domain_id, pci->bus_id, pci->device_id, pci->function_id);
	/* libfabric passes the text of the whole fi_info so far, and this part goes behind it. */
	snprintf(text + used, size - used,
		 "    nic:\n"
		 "        fi_device_attr:\n"
		 "            name: %s\n"
		 "            device_id: %s\n"
		 "            device_version: %s\n"
		 "            vendor_id: %s\n"
		 "            driver: %s\n"
		 "        fi_bus_attr:\n"
		 "            bus_type: %s\n"
		 "        fi_link_attr:\n"
		 "            address: %s\n"
		 "            mtu: %zu\n"
		 "            speed: %zu\n"
		 "            state: %s\n"
		 "            network_type: %s\n",
		 nic->name, nic->device_id, nic->version, nic->vendor_id, nic->driver, bus,
		 nic->address, nic->link.mtu, nic->link.speed,
		 nic->link.state == FI_LINK_UP ? "FI_LINK_UP" : "FI_LINK_DOWN", nic->network_type);
	return 0;
}

static struct fi_ops nic_ops = {
	.size = sizeof(struct fi_ops),
	.close = nic_close,
	.bind = ZRNDV_ENOSYS(fi_bind),
	.control = nic_control,
	.ops_open = ZRNDV_ENOSYS(fi_open_ops),
	.tostr = nic_tostr,
};

/* The last PCI address in a device's path is its own, or that of the PCI device that it is on. */
static void read_bus(char *path, struct fi_bus_attr *bus)
{
	for (char *part; (part = strsep(&path, "/"));) {
		unsigned long number[4];
		size_t count = 0;
		char *end = part;

		/* DOMAIN:BUS:DEVICE.FUNCTION */
		for (; count < ZRNDV_COUNT(number); count++, part = end + 1) {
			number[count] = strtoul(part, &end, 16);
			if (end == part || *end != "::."[count])
				break;
		}
		if (count == ZRNDV_COUNT(number))
			*bus = (struct fi_bus_attr){
				FI_BUS_PCI, .attr.pci = { (uint16_t)number[0], (uint8_t)number[1],
							  (uint8_t)number[2], (uint8_t)number[3] }
			};
	}
}

static void read_device(const char *iface, struct nic *nic)
{
	char path[PATH_MAX];

	zrndv_sysfs_read(iface, "device/device", nic->device_id, sizeof(nic->device_id));
	zrndv_sysfs_read(iface, "device/revision", nic->version, sizeof(nic->version));
	zrndv_sysfs_read(iface, "device/vendor", nic->vendor_id, sizeof(nic->vendor_id));
	if (zrndv_sysfs_follow(iface, "device/driver", path))
		snprintf(nic->driver, sizeof(nic->driver), "%.*s", TEXT_MAX - 1,
			 strrchr(path, '/') + 1);
	if (zrndv_sysfs_follow(iface, "device", path))
		read_bus(path, &nic->bus);
}

struct fid_nic *zrndv_nic_attr_new(const struct zrndv_iface *iface)
{
	const struct zrndv_hardware *hardware = &iface->hardware;
	struct nic nic = {
		.fid.fid = { FI_CLASS_NIC, NULL, &nic_ops },
		.link = { .mtu = hardware->mtu,
			  .speed = hardware->speed,
			  .state = hardware->carrier ? FI_LINK_UP : FI_LINK_DOWN },
	};
	const char *type = hardware->infiniband ? "InfiniBand" : "Ethernet";

	memcpy(nic.name, iface->name, sizeof(nic.name));
	memcpy(nic.address, hardware->address, sizeof(nic.address));
	snprintf(nic.network_type, sizeof(nic.network_type), "%s",
		 zrndv_ip_is_loopback(&iface->ip) ? "Loopback" : type);
	if (hardware->has_device)
		read_device(iface->name, &nic);
	return copy_of(&nic);
}
