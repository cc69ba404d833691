//! Launch templates, launch configurations and the images that they name.
