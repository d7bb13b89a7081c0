/* SPDX-License-Identifier: BSD-2-Clause */
/* The network checks of zrndv_info: the interface that endpoints take, and each transport. */
#include <arpa/inet.h>
#include <glob.h>
#include <stdio.h>
#include <string.h>
#include <sys/ioctl.h>
#include <sys/resource.h>
#include <unistd.h>

#include "cm/ip.h"
#include "info/capture.h"
#include "info/check.h"
#include "info/finding.h"
#include "info/trial.h"
#include "nic/verbs/verbs.h"

/* Says nothing unless FI_ZRNDV_IFACE is a list. */
static void check_rails(const struct zrndv_params *params, const struct zrndv_iface *first)
{
	struct zrndv_iface_entries entries;
	char ip[INET6_ADDRSTRLEN];

	zrndv_iface_entries(params->iface, zrndv_ip_family(&first->ip), &entries);
	for (size_t i = 0; i < entries.count; i++) {
		const struct zrndv_iface *iface = &entries.iface[i];

		inet_ntop(zrndv_ip_family(&iface->ip), zrndv_ip_bytes(&iface->ip), ip, sizeof(ip));
		if (iface->index && iface->hardware.carrier)
			finding("interface", FINDING_OK, NULL, "rail %zu is %s, %s", i, iface->name,
				ip);
		else
			finding("interface", FINDING_WARNING, "check its cable and its address",
				"rail %zu of FI_ZRNDV_IFACE is down", i);
	}
}

bool check_interface(const struct zrndv_params *params, struct zrndv_iface *iface)
{
	char ip[INET6_ADDRSTRLEN];
	const char *alert;
	bool loopback;
	int err;

	capture_begin();
	err = zrndv_iface_choose(&(struct zrndv_iface_hints){ .choice = params->iface }, iface);
	alert = capture_end();
	if (err == -FI_EINVAL)
		finding("interface", FINDING_FAILED, "name one of those, or unset it", "%s", alert);
	else if (err)
		finding("interface", FINDING_FAILED, "allow this process netlink sockets",
			"the kernel's links cannot be listed: %s", fi_strerror(-err));
	if (err)
		return false;
	loopback = zrndv_ip_is_loopback(&iface->ip);
	inet_ntop(zrndv_ip_family(&iface->ip), zrndv_ip_bytes(&iface->ip), ip, sizeof(ip));
	finding("interface", loopback ? FINDING_NOTE : FINDING_OK, NULL, "%s, %s, because %s%s",
		iface->name, ip, iface->why, loopback ? "; other hosts cannot reach it" : "");
	check_rails(params, iface);
	return true;
}

static bool is_off(const struct zrndv_params *params, enum zrndv_transport transport)
{
	if (!zrndv_params_allow(params, transport))
		finding(zrndv_transport_names[transport], FINDING_OFF, NULL,
			"FI_ZRNDV_TRANSPORTS leaves it out");
	return !zrndv_params_allow(params, transport);
}

static bool try_transport(enum zrndv_transport transport, const char *how, const char *cure)
{
	const char *why = trial_run(transport, ZRNDV_SINGLE_NONE);

	if (why)
		finding(zrndv_transport_names[transport], FINDING_WARNING, cure, "%s",
			*why ? why : "the data took another transport");
	else
		finding(zrndv_transport_names[transport], FINDING_OK, NULL, "moved data %s", how);
	return !why;
}

static void check_registration(const struct zrndv_params *params)
{
	const char *obstacle = zrndv_verbs_cache_obstacle();
	struct rlimit limit;

	getrlimit(RLIMIT_MEMLOCK, &limit);
	if (limit.rlim_cur == RLIM_INFINITY)
		finding("memlock", FINDING_OK, NULL, "unlimited");
	else if (limit.rlim_cur > params->mr_cache_size)
		finding("memlock", FINDING_OK, NULL, "%llu KiB, more than the cache may pin",
			(unsigned long long)limit.rlim_cur / ZRNDV_KIB);
	else
		finding("memlock", FINDING_WARNING,
			"ulimit -l unlimited, or --ulimit memlock=-1 for a container",
			"%llu KiB; what cannot be registered within that goes by copy",
			(unsigned long long)limit.rlim_cur / ZRNDV_KIB);
	if (obstacle)
		finding("mr-cache", FINDING_WARNING,
			"allow userfaultfd in the seccomp filter; before Linux 5.11 (arm64: 6.10), "
			"also set vm.unprivileged_userfaultfd=1",
			"buffers outside regions are registered anew for each transfer: %s",
			obstacle);
	else
		finding("mr-cache", FINDING_OK, NULL, "registrations are cached");
}

static bool kernel_has_device(void)
{
	glob_t devices;

	if (glob("/sys/class/infiniband/*", GLOB_NOSORT, NULL, &devices))
		return false;
	globfree(&devices);
	return true;
}

static void explain_no_port(const char *name, const struct zrndv_iface *iface)
{
	if (zrndv_verbs_present())
		finding(name, FINDING_WARNING,
			"set FI_ZRNDV_IFACE to the adapter's interface, and check that ibv_devinfo "
			"shows its port as active",
			"this host has an RDMA device, but no usable port belongs to %s",
			iface->name);
	else if (kernel_has_device())
		finding(name, FINDING_WARNING,
			"it takes a build with verbs, the device's driver (ibverbs-providers) and "
			"access to /dev/infiniband",
			"the kernel has an RDMA device that zrndv cannot see");
	else
		finding(name, FINDING_ABSENT, NULL, "%s", zrndv_verbs_absence);
}

static bool check_verbs(const struct zrndv_params *params, const struct zrndv_iface *iface)
{
	struct zrndv_route_source source = { .ifindex = iface->index, .ip = iface->ip };
	struct zrndv_verbs_port_info port;
	bool found = !zrndv_verbs_describe(&source, &port), tried = false, works = false;
	char how[160];

	for (enum zrndv_transport transport = ZRNDV_RC; transport <= ZRNDV_UD; transport++) {
		if (is_off(params, transport))
			continue;
		if (!found) {
			explain_no_port(zrndv_transport_names[transport], iface);
			continue;
		}
		snprintf(how, sizeof(how), "through %s port %u (%s, GID %u, MTU %u)", port.device,
			 port.port, port.kind, port.gid_index, port.mtu);
		works |= try_transport(
			transport, how,
			"raise ulimit -l; FI_LOG_LEVEL=info names the step that fails");
		tried = true;
	}
	if (tried)
		check_registration(params);
	return works;
}

static bool is_down(const struct zrndv_iface *iface)
{
	int fd = socket(AF_UNIX, SOCK_DGRAM | SOCK_CLOEXEC, 0);
	struct ifreq request = { 0 };
	bool down;

	if (fd < 0)
		return false;
	memcpy(request.ifr_name, iface->name, sizeof(request.ifr_name));
	down = !ioctl(fd, SIOCGIFFLAGS, &request) && !(request.ifr_flags & IFF_UP);
	close(fd);
	return down;
}

/* With no interface up, endpoints take loopback though it is down, and only local peers work. */
static bool check_tcp(const struct zrndv_iface *iface)
{
	if (!is_down(iface))
		return try_transport(ZRNDV_TCP, "between two processes",
				     "let the firewall pass TCP to this address, on any port");
	finding("tcp", FINDING_WARNING, "bring an interface up, as with: ip link set lo up",
		"%s is down", iface->name);
	return false;
}

void check_transports(const struct zrndv_params *params, const struct zrndv_iface *iface)
{
	bool works = false;

	if (!is_off(params, ZRNDV_SELF))
		try_transport(ZRNDV_SELF, "within a process", "see FI_LOG_LEVEL=info");
	if (!is_off(params, ZRNDV_SHM))
		works |= try_transport(ZRNDV_SHM, "between two processes",
				       "allow memfd_create and Unix sockets, and check ulimit -n, "
				       "-v and -f");
	works |= check_verbs(params, iface);
	if (!is_off(params, ZRNDV_TCP))
		works |= check_tcp(iface);
	if (!works)
		finding("transports", FINDING_FAILED, "allow one that works in FI_ZRNDV_TRANSPORTS",
			"none reaches another process");
}
