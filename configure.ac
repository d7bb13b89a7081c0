AC_PREREQ([2.69])
AC_INIT([zrndv], [0.1.0])
AC_CONFIG_AUX_DIR([build-aux])
AC_CONFIG_MACRO_DIR([m4])
AC_CONFIG_SRCDIR([include/rdma/fi_ext_zrndv.h])
AC_CONFIG_HEADERS([config.h])
AM_INIT_AUTOMAKE([1.15 foreign subdir-objects -Wall -Wno-portability])
AM_SILENT_RULES([yes])

AC_DEFINE([ZRNDV_MAJOR], m4_bpatsubst(AC_PACKAGE_VERSION, [\..*]), [First part of the version.])
AC_DEFINE([ZRNDV_MINOR], m4_bregexp(AC_PACKAGE_VERSION, [\.\([0-9]+\)], [\1]), [Its second part.])

AC_PROG_CC
AM_PROG_AR
LT_INIT([disable-static])
PKG_PROG_PKG_CONFIG

dnl Before glibc 2.34 these are not in libc.
AC_SEARCH_LIBS([dlopen], [dl])
AC_SEARCH_LIBS([pthread_create], [pthread])
AC_SEARCH_LIBS([timer_create], [rt])

dnl Intel's Skylake to Cascade Lake decode a jump slowly if it crosses a 32-byte boundary.
AC_MSG_CHECKING([whether the assembler can keep jumps within 32 bytes])
saved_CFLAGS=$CFLAGS
JUMP_CFLAGS=-Wa,-mbranches-within-32B-boundaries
CFLAGS="$CFLAGS $JUMP_CFLAGS"
AC_COMPILE_IFELSE([AC_LANG_PROGRAM], [AC_MSG_RESULT([yes])], [AC_MSG_RESULT([no]); JUMP_CFLAGS=])
CFLAGS=$saved_CFLAGS
AC_SUBST([JUMP_CFLAGS])

dnl ZRNDV_NEED(VARIABLE, MODULE, DEBIAN PACKAGE, RPM PACKAGE)
AC_DEFUN([ZRNDV_NEED], [PKG_CHECK_MODULES([$1], [$2], [],
	[AC_MSG_ERROR([$2 is missing: install $3 (Debian) or $4 (RPM)])])])

ZRNDV_NEED([FABRIC], [libfabric >= 1.17], [libfabric-dev], [libfabric-devel])
ZRNDV_NEED([NL], [libnl-route-3.0], [libnl-route-3-dev], [libnl3-devel])
AC_CHECK_HEADER([uthash.h], [],
	[AC_MSG_ERROR([uthash.h is missing: install uthash-dev (Debian) or uthash-devel (RPM)])])

AC_ARG_WITH([verbs], [AS_HELP_STRING([--without-verbs], [leave out the RC and UD transports])])
AS_IF([test "$with_verbs" != no],
	[PKG_CHECK_MODULES([VERBS], [libibverbs >= 1.13], [],
		[AC_MSG_ERROR([libibverbs is missing: install libibverbs-dev (Debian) or
rdma-core-devel (RPM), or configure --without-verbs])])])
AM_CONDITIONAL([HAVE_VERBS], [test "$with_verbs" != no])

AC_ARG_ENABLE([debug],
	[AS_HELP_STRING([--enable-debug], [check the provider's assertions, at some cost in speed])],
	[AS_CASE([$enableval], [yes|no], [], [AC_MSG_ERROR([--enable-debug takes no value])])])
AS_IF([test "$enable_debug" = yes], [ASSERT_CPPFLAGS=], [ASSERT_CPPFLAGS=-DNDEBUG])
AC_SUBST([ASSERT_CPPFLAGS])

AC_ARG_WITH([moduledir],
	[AS_HELP_STRING([--with-moduledir=DIR], [install the modulefile in DIR @<:@DATADIR/modulefiles@:>@])],
	[AS_CASE([$withval], [yes|no], [AC_MSG_ERROR([--with-moduledir takes a folder])])],
	[with_moduledir='${datadir}/modulefiles'])
AC_SUBST([moduledir], [$with_moduledir])

AC_CHECK_PROG([LOWDOWN], [lowdown], [lowdown], [false])
AS_IF([test "$LOWDOWN" = false && test ! -f "$srcdir/MANIFEST"],
	[AC_MSG_ERROR([lowdown is missing: install it, or build from a release tarball])])

PKG_CHECK_MODULES([CRITERION], [criterion], [have_criterion=yes], [have_criterion=no])
AM_CONDITIONAL([HAVE_CRITERION], [test "$have_criterion" = yes])

AC_CONFIG_FILES([Makefile])
AC_OUTPUT
