ACLOCAL_AMFLAGS = -I m4
# The unit tests inline the provider's headers, so they must agree with it on NDEBUG. The checks
# that tests make (cr_assert, FT_CHECK) do not depend on that macro.
AM_CPPFLAGS = -D_GNU_SOURCE $(ASSERT_CPPFLAGS) -I$(srcdir)/include $(FABRIC_CFLAGS)
AM_CFLAGS = -std=gnu11 -Wall -pthread

# Each folder's Makefile.include adds to these.
bin_PROGRAMS =
bin_SCRIPTS =
check_PROGRAMS =
check_LTLIBRARIES =
noinst_LTLIBRARIES =
CLEANFILES =
EXTRA_DIST = LICENSE
TESTS =

rdmaincludedir = $(includedir)/rdma
rdmainclude_HEADERS = include/rdma/fi_ext_zrndv.h

include prov/zrndv/Makefile.include
include prov/zrndv/test/Makefile.include
include fabtests/Makefile.include
include util/Makefile.include
include man/Makefile.include
include contrib/Makefile.include
