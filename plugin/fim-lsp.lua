-- Plugin managers look only at the repository's root. The plugin is in editors/nvim.
dofile(vim.fn.fnamemodify(debug.getinfo(1, 'S').source:sub(2), ':p:h:h') .. '/editors/nvim/plugin/fim-lsp.lua')
