/* SPDX-License-Identifier: BSD-2-Clause */
/* The choice of interface, each test on a host of its own: a new network namespace. */
#include <arpa/inet.h>
#include <fcntl.h>
#include <ifaddrs.h>
#include <linux/if_tun.h>
#include <net/if_arp.h>
#include <sched.h>
#include <spawn.h>
#include <stdio.h>
#include <string.h>
#include <sys/ioctl.h>
#include <sys/mman.h>
#include <sys/mount.h>
#include <sys/stat.h>
#include <sys/wait.h>
#include <unistd.h>

#include <criterion/criterion.h>
#include <criterion/redirect.h>

#include "api/nic_attr.h"
#include "cm/iface.h"
#include "cm/route.h"

/* A cable whose far end has no address. */
#define LINK(name) \
	"link add " name " type veth peer name far-" name "\n" \
	"link set far-" name " up\n" \
	"link set " name " up\n"
#define ADDRESS(name, address) "address add " address " dev " name "\n"
#define ADAPTER(name, address) LINK(name) ADDRESS(name, address)
#define DEFAULT_VIA(gateway) "route add default via " gateway "\n"
/* As docker0 is while a container runs. */
#define HOST_ONLY_BRIDGE \
	"link add docker0 type bridge\n" LINK("guest") "link set guest master docker0\n" \
						       "link set docker0 up\n" ADDRESS( \
							       "docker0", "172.17.0.1/16")
#define TWO_ADAPTERS \
	ADAPTER("lab0", "198.51.100.1/24") \
	ADAPTER("wan0", "192.0.2.1/24") DEFAULT_VIA("192.0.2.254")

#define HINTS(...) ((struct zrndv_iface_hints){ __VA_ARGS__ })
#define ANY HINTS(.choice = "")

static void configure(const char *commands)
{
	char *argv[] = { "ip", "-batch", "-", NULL };
	int input = memfd_create("commands", MFD_CLOEXEC), status;
	posix_spawn_file_actions_t actions;
	pid_t pid;

	cr_assert_eq(pwrite(input, commands, strlen(commands), 0), (ssize_t)strlen(commands));
	posix_spawn_file_actions_init(&actions);
	posix_spawn_file_actions_adddup2(&actions, input, STDIN_FILENO);
	if (posix_spawnp(&pid, "ip", &actions, NULL, argv, environ))
		cr_skip_test("iproute2 is not installed");
	posix_spawn_file_actions_destroy(&actions);
	close(input);
	cr_assert(waitpid(pid, &status, 0) == pid && !status, "ip refused:\n%s", commands);
}

static void make_host(const char *commands)
{
	if (unshare(CLONE_NEWNET))
		cr_skip_test("no network namespace: %s", strerror(errno));
	configure("link set lo up\n");
	configure(commands);
}

/* A bridge gets its carrier from a worker of the kernel, some time after `ip` has ended. */
static void await_carrier(const char *name)
{
	enum { CARRIER = 1 << 16 }; /* IFF_LOWER_UP, whose header clashes with <net/if.h> */

	for (bool found = false; !found; sched_yield()) {
		struct ifaddrs *all;

		cr_assert_eq(getifaddrs(&all), 0);
		for (const struct ifaddrs *one = all; one; one = one->ifa_next)
			found |= !strcmp(one->ifa_name, name) && one->ifa_flags & CARRIER;
		freeifaddrs(all);
	}
}

static struct in6_addr ip_of(const char *text)
{
	struct in6_addr ip = { .s6_addr = { [10] = 0xff, [11] = 0xff } };

	cr_assert(inet_pton(AF_INET, text, &ip.s6_addr32[3]) || inet_pton(AF_INET6, text, &ip));
	return ip;
}

#define IP(text) ((struct in6_addr[]){ ip_of(text) })

static void expect(struct zrndv_iface_hints hints, const char *name, const char *ip,
		   const char *why)
{
	char text[INET6_ADDRSTRLEN];
	struct zrndv_iface iface;

	cr_assert_eq(zrndv_iface_choose(&hints, &iface), 0, "no %s for '%s'", name, hints.choice);
	inet_ntop(AF_INET6, &iface.ip, text, sizeof(text));
	cr_assert(!strcmp(iface.name, name) && IN6_ARE_ADDR_EQUAL(&iface.ip, IP(ip)),
		  "%s %s, not %s %s, for '%s'", iface.name, text, name, ip, hints.choice);
	cr_assert_eq(iface.index, if_nametoindex(name));
	cr_assert(strstr(iface.why, why), "the reason is '%s', not '%s'", iface.why, why);
}

static int refusal(struct zrndv_iface_hints hints)
{
	return zrndv_iface_choose(&hints, &(struct zrndv_iface){ 0 });
}

TestSuite(iface, .timeout = 60);

Test(iface, loopback_if_there_is_nothing_else)
{
	make_host(LINK("bare0") ADAPTER("off0", "192.0.2.1/24") "link set off0 down\n");
	expect(ANY, "lo", "127.0.0.1", "no other interface");
	configure("link set lo down\nlink set bare0 down\nlink set far-bare0 down\n");
	expect(ANY, "lo", "127.0.0.1", "no other interface");
	expect(HINTS(.choice = "lo"), "lo", "127.0.0.1", "FI_ZRNDV_IFACE");
	expect(HINTS(.choice = "", .source = IP("127.0.0.5")), "lo", "127.0.0.5", "program");
	cr_assert_eq(refusal(HINTS(.choice = "", .source = IP("192.0.2.1"))), -FI_ENODATA);
	configure("link set off0 up\n");
	expect(HINTS(.choice = "", .local_only = true), "off0", "192.0.2.1", "link to other hosts");
}

Test(iface, default_route_beats_earlier_links)
{
	make_host(HOST_ONLY_BRIDGE TWO_ADAPTERS);
	await_carrier("docker0");
	expect(ANY, "wan0", "192.0.2.1", "default route");
}

static void write_file(const char *folder, const char *name, const char *text)
{
	char path[128];
	FILE *file;

	snprintf(path, sizeof(path), "%s/%s", folder, name);
	file = fopen(path, "we");
	cr_assert(file && fprintf(file, "%s\n", text) > 0 && !fclose(file), "%s", path);
}

/* Puts a folder of our own in place of /sys/class, with one PCI device in it. */
static void mock_sysfs(void)
{
	if (unshare(CLONE_NEWNS) || mount(NULL, "/", NULL, MS_REC | MS_PRIVATE, NULL) ||
	    mount("none", "/sys/class", "tmpfs", 0, NULL))
		cr_skip_test("cannot mount over sysfs: %s", strerror(errno));
	cr_assert(!mkdir("/sys/class/net", 0700) && !chdir("/sys/class/net") &&
		  !mkdir("0000:3a:00.0", 0700) && !mkdir("0000:3a:00.0/0001:3b:1f.7", 0700) &&
		  !mkdir("mlx5_core", 0700) &&
		  !symlink("../../mlx5_core", "0000:3a:00.0/0001:3b:1f.7/driver"));
	write_file("0000:3a:00.0/0001:3b:1f.7", "vendor", "0x15b3");
}

static void mock_link(const char *name, const char *megabits, bool has_device)
{
	char text[128];

	mkdir(name, 0700);
	snprintf(text, sizeof(text), "link set %s address 02:00:00:00:00:01\n", name);
	configure(text);
	write_file(name, "address", "02:00:00:00:00:01");
	write_file(name, "speed", megabits);
	snprintf(text, sizeof(text), "%s/device", name);
	unlink(text);
	cr_assert(!has_device || !symlink("../0000:3a:00.0/0001:3b:1f.7", text));
}

Test(iface, speed_ranks_before_the_default_route)
{
	make_host(TWO_ADAPTERS);
	mock_sysfs();
	mock_link("wan0", "25000", true);
	mock_link("lab0", "200000", true);
	expect(ANY, "lab0", "198.51.100.1", "fastest");
	mock_link("lab0", "25000", true);
	expect(ANY, "wan0", "192.0.2.1", "default route");
	/* A virtual link's speed is made up, and one that is not known counts as 1 Gbit/s. */
	mock_link("wan0", "-1", true);
	mock_link("lab0", "10000", false);
	expect(ANY, "wan0", "192.0.2.1", "default route");
	mock_link("lab0", "100", true);
	expect(ANY, "wan0", "192.0.2.1", "default route");
	/* This is another network namespace's link of the same name. */
	mock_link("lab0", "200000", true);
	write_file("lab0", "address", "02:00:00:00:00:02");
	expect(ANY, "wan0", "192.0.2.1", "default route");
}

/* No virtual link is of this type, but a tun link can be told to be. */
static void add_ipoib(const char *name)
{
	struct ifreq request = { .ifr_flags = IFF_TUN };
	int tun = open("/dev/net/tun", O_RDWR | O_CLOEXEC);

	snprintf(request.ifr_name, sizeof(request.ifr_name), "%s", name);
	if (tun < 0 || ioctl(tun, TUNSETIFF, &request) || ioctl(tun, TUNSETLINK, ARPHRD_INFINIBAND))
		cr_skip_test("no tun link: %s", strerror(errno));
}

static void mock_roce(const char *name)
{
	static const char *const folders[] = { "infiniband", "mlx5_0",	  "ports",
					       "1",	     "gid_attrs", "ndevs" };

	cr_assert(!chdir("/sys/class"));
	for (size_t i = 0; i < ZRNDV_COUNT(folders); i++)
		cr_assert(!mkdir(folders[i], 0700) && !chdir(folders[i]));
	write_file(".", "0", name);
	cr_assert(!chdir("/sys/class/net"));
}

Test(iface, infiniband_beats_a_slower_roce_port_with_the_default_route)
{
	make_host(TWO_ADAPTERS);
	add_ipoib("ib0");
	configure("link set ib0 up\n" ADDRESS("ib0", "203.0.113.1/24"));
	mock_sysfs();
	mock_roce("wan0");
	mock_link("wan0", "25000", true);
	expect(ANY, "ib0", "203.0.113.1", "RDMA");
	mock_link("wan0", "100000", true);
	expect(ANY, "ib0", "203.0.113.1", "RDMA");
	mock_link("wan0", "400000", true);
	expect(ANY, "wan0", "192.0.2.1", "RDMA");
}

Test(iface, nic_attributes)
{
	struct zrndv_iface iface;
	struct fid_nic *nic, *copy;
	struct fi_pci_attr pci;

	make_host(TWO_ADAPTERS);
	mock_sysfs();
	mock_link("wan0", "25000", true);
	cr_assert_eq(zrndv_iface_choose(&ANY, &iface), 0);
	nic = zrndv_nic_attr_new(&iface);
	cr_assert_eq(fi_control(&nic->fid, FI_DUP, &copy), 0);
	cr_assert_eq(fi_close(&nic->fid), 0);
	pci = copy->bus_attr->attr.pci;
	cr_assert(copy->bus_attr->bus_type == FI_BUS_PCI && pci.domain_id == 1 &&
		  pci.bus_id == 0x3b && pci.device_id == 0x1f && pci.function_id == 7);
	cr_assert_str_eq(copy->device_attr->driver, "mlx5_core");
	cr_assert_str_eq(copy->device_attr->vendor_id, "0x15b3");
	cr_assert_null(copy->device_attr->device_id);
	cr_assert_str_eq(copy->link_attr->address, "02:00:00:00:00:01");
	cr_assert_eq(copy->link_attr->speed, 25000000000);
	cr_assert_eq(fi_close(&copy->fid), 0);
}

static void expect_list(struct zrndv_iface_hints hints, const char *names)
{
	struct zrndv_ifaces list;
	char text[128] = "";

	cr_assert_eq(zrndv_iface_list(&hints, &list), 0);
	for (size_t i = 0, len = 0; i < list.count; i++)
		len += snprintf(text + len, sizeof(text) - len, "%s%s%s", i ? " " : "",
				list.iface[i].name, list.iface[i].slower ? "(slower)" : "");
	cr_assert_str_eq(text, names);
	free(list.iface);
}

Test(iface, list_has_each_usable_interface_once)
{
	make_host(HOST_ONLY_BRIDGE TWO_ADAPTERS ADDRESS("lab0", "203.0.113.1/24")
			  ADAPTER("cut0", "10.0.0.1/24") "link set far-cut0 down\n");
	await_carrier("docker0");
	expect_list(ANY, "wan0 lab0");
	expect_list(HINTS(.choice = "", .local_only = true), "lo wan0 lab0");
	expect_list(HINTS(.choice = "", .name = "lab0"), "lab0");
	expect_list(HINTS(.choice = "", .source = IP("192.0.2.1")), "wan0");
	expect_list(HINTS(.choice = "lab0"), "lab0");
	expect_list(HINTS(.choice = "LAB0 , lo,192.0.2.0/24"), "lab0 lo wan0");
	expect_list(HINTS(.choice = "cut0,wan0"), "wan0");
}

Test(iface, list_marks_those_that_are_slower_than_the_first)
{
	make_host(TWO_ADAPTERS ADAPTER("lab1", "203.0.113.1/24"));
	mock_sysfs();
	mock_link("wan0", "1000", true);
	mock_link("lab0", "100000", true);
	mock_link("lab1", "100000", true);
	expect_list(ANY, "lab0 lab1 wan0(slower)");
	mock_roce("lab1");
	expect_list(ANY, "lab1 lab0(slower) wan0(slower)");
}

Test(iface, wrong_list_names_the_cause, .init = cr_redirect_stderr)
{
	static const char *const wrong[][2] = { { "lab0,eth7", ": eth7 is neither" },
						{ "lo,lo,lo,lo,lo", "more than 4 entries" } };
	char line[1024];

	make_host(TWO_ADAPTERS);
	for (size_t i = 0; i < ZRNDV_COUNT(wrong); i++) {
		cr_assert_eq(refusal(HINTS(.choice = wrong[i][0])), -FI_EINVAL);
		fflush(stderr);
		cr_assert(fgets(line, sizeof(line), cr_get_redirected_stderr()));
		cr_assert(strstr(line, wrong[i][1]), "%s", line);
	}
}

Test(iface, lower_metric_wins)
{
	make_host(ADAPTER("slow0", "192.0.2.1/24") ADAPTER("fast0", "198.51.100.1/24"));
	configure(DEFAULT_VIA("192.0.2.9 metric 600") DEFAULT_VIA("198.51.100.9 metric 100"));
	expect(ANY, "fast0", "198.51.100.1", "default route");
}

Test(iface, link_without_routes_beats_a_host_only_bridge)
{
	make_host(HOST_ONLY_BRIDGE);
	await_carrier("docker0");
	expect(ANY, "docker0", "172.17.0.1", "no interface seems");
	configure(ADAPTER("lab0", "198.51.100.1/24"));
	expect(ANY, "lab0", "198.51.100.1", "link to other hosts");
}

Test(iface, bridge_with_a_gateway_is_not_host_only)
{
	make_host(HOST_ONLY_BRIDGE "route add 203.0.113.0/24 via 172.17.0.9\n");
	await_carrier("docker0");
	expect(ANY, "docker0", "172.17.0.1", "link to other hosts");
}

Test(iface, pulled_cable_is_passed_over)
{
	make_host(TWO_ADAPTERS "link set far-wan0 down\n");
	expect(ANY, "lab0", "198.51.100.1", "link to other hosts");
	expect(HINTS(.choice = "wan0"), "wan0", "192.0.2.1", "FI_ZRNDV_IFACE");
}

Test(iface, link_local_address_only_when_named)
{
	make_host(ADAPTER("usb0", "169.254.3.1/16"));
	expect(ANY, "lo", "127.0.0.1", "no other interface");
	expect(HINTS(.choice = "usb0"), "usb0", "169.254.3.1", "FI_ZRNDV_IFACE");
}

Test(iface, local_programs_take_loopback)
{
	make_host(TWO_ADAPTERS);
	expect(HINTS(.choice = "", .local_only = true), "lo", "127.0.0.1", "within this host");
	expect(HINTS(.choice = "lab0", .local_only = true), "lab0", "198.51.100.1",
	       "FI_ZRNDV_IFACE");
}

Test(iface, users_choice_in_every_spelling)
{
	static const char *const spellings[] = {
		"lab0",		"LAB0",		 " lab0 ",	     "198.51.100.0/24",
		"198.51.100.1", "198.0.0.0 / 8", "198.51.100.77/25", "198.51.100.0/255.255.255.0",
	};

	make_host(TWO_ADAPTERS ADDRESS("lab0", "203.0.113.1/24 label lab0:b"));
	for (size_t i = 0; i < ZRNDV_COUNT(spellings); i++)
		expect(HINTS(.choice = spellings[i]), "lab0", "198.51.100.1", "FI_ZRNDV_IFACE");
	expect(HINTS(.choice = "lab0:b"), "lab0", "203.0.113.1", "FI_ZRNDV_IFACE");
	expect(HINTS(.choice = "0.0.0.0/0"), "wan0", "192.0.2.1", "FI_ZRNDV_IFACE");
}

Test(iface, exact_case_wins)
{
	make_host(TWO_ADAPTERS ADAPTER("WAN0", "203.0.113.1/24"));
	expect(HINTS(.choice = "WAN0"), "WAN0", "203.0.113.1", "FI_ZRNDV_IFACE");
	expect(HINTS(.choice = "wan0"), "wan0", "192.0.2.1", "FI_ZRNDV_IFACE");
}

Test(iface, unknown_choice_lists_the_candidates, .init = cr_redirect_stderr)
{
	static const char *const wrong[] = { "eth7\033[2J",	      "10.0.0.0/8",
					     "192.0.2.0/33",	      "192.0.2.0/",
					     "192.0.2.0/255.0.255.0", "%s%n" };
	char line[1024];

	make_host(TWO_ADAPTERS);
	for (size_t i = 0; i < ZRNDV_COUNT(wrong); i++) {
		cr_assert_eq(refusal(HINTS(.choice = wrong[i])), -FI_EINVAL, "%s", wrong[i]);
		fflush(stderr);
		cr_assert(fgets(line, sizeof(line), cr_get_redirected_stderr()));
		cr_assert(strstr(line, i ? wrong[i] : "\"eth7?[2J\""), "%s", line);
		cr_assert(strstr(line, "lo 127.0.0.1/8, lab0 198.51.100.1/24, wan0 192.0.2.1/24"),
			  "%s", line);
	}
}

Test(iface, route_to_the_peer_gives_the_source)
{
	make_host(TWO_ADAPTERS ADDRESS("lab0", "203.0.113.1/24"));
	expect(HINTS(.choice = "", .peer = IP("203.0.113.7")), "lab0", "203.0.113.1", "route to");
	expect(HINTS(.choice = "", .peer = IP("10.1.1.1")), "wan0", "192.0.2.1", "route to");
	expect(HINTS(.choice = "", .peer = IP("127.0.0.1")), "lo", "127.0.0.1", "route to");
	expect(HINTS(.choice = "wan0", .peer = IP("203.0.113.7")), "wan0", "192.0.2.1",
	       "FI_ZRNDV_IFACE");
}

Test(iface, programs_own_address_or_domain)
{
	make_host(TWO_ADAPTERS);
	expect(HINTS(.choice = "", .source = IP("198.51.100.1")), "lab0", "198.51.100.1",
	       "program");
	expect(HINTS(.choice = "", .source = IP("127.0.0.5")), "lo", "127.0.0.5", "program");
	expect(HINTS(.choice = "", .source = IP("0.0.0.0")), "wan0", "192.0.2.1", "default route");
	expect(HINTS(.choice = "", .name = "lab0"), "lab0", "198.51.100.1", "program");
	cr_assert_eq(refusal(HINTS(.choice = "", .source = IP("198.51.100.2"))), -FI_ENODATA);
	cr_assert_eq(refusal(HINTS(.choice = "", .name = "eth7")), -FI_ENODATA);
	cr_assert_eq(refusal(HINTS(.choice = "wan0", .name = "lab0")), -FI_ENODATA);
}

Test(iface, link_local_ipv6_is_refused, .init = cr_redirect_stderr)
{
	char line[1024];

	if (access("/proc/net/if_inet6", F_OK))
		cr_skip_test("the kernel has no IPv6");
	make_host(ADAPTER("six0", "fe80::9/64 nodad"));
	cr_assert_eq(refusal(HINTS(.choice = "six0")), -FI_EINVAL);
	fflush(stderr);
	cr_assert(fgets(line, sizeof(line), cr_get_redirected_stderr()));
	cr_assert(strstr(line, "link-local IPv6 address") && strstr(line, "six0"), "%s", line);
}

Test(iface, ipv6)
{
	if (access("/proc/net/if_inet6", F_OK))
		cr_skip_test("the kernel has no IPv6");
	make_host(ADAPTER("six0", "2001:db8:1::9/64 nodad preferred_lft 0")
			  ADDRESS("six0", "2001:db8:1::1/64 nodad"));
	expect(ANY, "six0", "2001:db8:1::1", "link to other hosts");
	expect(HINTS(.choice = "", .family = AF_INET), "lo", "127.0.0.1", "no other interface");
	configure(ADDRESS("six0", "192.0.2.1/24"));
	expect(ANY, "six0", "192.0.2.1", "link to other hosts");
	expect(HINTS(.choice = "", .family = AF_INET6), "six0", "2001:db8:1::1", "link to other");
	expect(HINTS(.choice = "[2001:DB8::]/32"), "six0", "2001:db8:1::1", "FI_ZRNDV_IFACE");
	expect(HINTS(.choice = "", .peer = IP("2001:db8:1::7")), "six0", "2001:db8:1::1",
	       "route to");
}

Test(iface, routes)
{
	struct zrndv_route route;

	make_host(ADAPTER("lab0", "198.51.100.1/24"));
	cr_assert_eq(zrndv_route_find(IP("198.51.100.7"), &route), 0);
	cr_assert(route.index == if_nametoindex("lab0") && !route.local);
	cr_assert(IN6_ARE_ADDR_EQUAL(&route.source, IP("198.51.100.1")));
	cr_assert_eq(zrndv_route_find(IP("198.51.100.1"), &route), 0);
	cr_assert(route.local);
	cr_assert_eq(zrndv_route_find(IP("192.0.2.7"), &route), -FI_ENETUNREACH);
}
