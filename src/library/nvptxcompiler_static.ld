/* Installed as libnvptxcompiler_static.a, so that a link command written for NVIDIA's library needs only another -L. */
INPUT(../libptxas-ng.a -lstdc++ -lm)
